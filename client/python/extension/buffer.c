#include "buffer.h"

#include "errors.h"

PyTypeObject *buffer_type;

static void release(gemmd_buffer *handle)
{
    PyThreadState *thread = PyEval_SaveThread();
    gemmd_free(handle);
    PyEval_RestoreThread(thread);
}

PyObject *buffer_adopt(struct connection *connection, gemmd_buffer *handle, gemmd_code code)
{
    struct buffer *buffer =
        errors_check(code) ? (struct buffer *)PyType_GenericAlloc(buffer_type, 0) : NULL;
    if (!buffer) {
        release(handle);
        return NULL;
    }
    buffer->handle = handle;
    buffer->connection = (struct connection *)Py_NewRef((PyObject *)connection);
    buffer->memory = gemmd_buffer_data(handle);
    LIST_INSERT_HEAD(&connection->buffers, buffer, link);
    return (PyObject *)buffer;
}

static void destroy(struct buffer *buffer)
{
    LIST_REMOVE(buffer, link);
    release(buffer->handle);
    Py_DECREF((PyObject *)buffer->connection);
    module_free_object((PyObject *)buffer);
}

struct buffer *buffer_at(const struct connection *connection, const char *address)
{
    struct buffer *buffer;
    LIST_FOREACH (buffer, &connection->buffers, link) {
        uintptr_t offset = (uintptr_t)address - (uintptr_t)buffer->memory;
        if (buffer->memory && offset < gemmd_buffer_size(buffer->handle))
            break;
    }
    return buffer;
}

static int offer_memory(struct buffer *buffer, Py_buffer *memory, int flags)
{
    Py_ssize_t size = buffer->memory ? (Py_ssize_t)gemmd_buffer_size(buffer->handle) : 0;
    return PyBuffer_FillInfo(memory, (PyObject *)buffer, buffer->memory, size, false, flags);
}

static PyObject *layout(struct buffer *buffer, PyObject *Py_UNUSED(nothing))
{
    gemmd_view view = gemmd_buffer_view(buffer->handle);
    gemmd_scheme scheme = {.size = sizeof scheme};
    gemmd_buffer_scheme(buffer->handle, &scheme);
    return Py_BuildValue("IK(KKK)(LLL)(III)K", view.dtype, view.rank, view.shape[0], view.shape[1],
                         view.shape[2], view.strides[0], view.strides[1], view.strides[2],
                         scheme.packing, scheme.group, scheme.flags & GEMMD_BLOCKS,
                         gemmd_buffer_size(buffer->handle));
}

static PyObject *map(struct buffer *buffer, PyObject *Py_UNUSED(nothing))
{
    void *address = NULL;
    int ordinal = 0;
    PyThreadState *thread = PyEval_SaveThread();
    gemmd_code code = gemmd_map(buffer->handle, &address);
    if (code == GEMMD_OK)
        code = gemmd_map_device(buffer->handle, &ordinal);
    PyEval_RestoreThread(thread);
    if (!errors_check(code))
        return NULL;
    buffer->memory = address;
    return PyLong_FromLong(ordinal);
}

static PyObject *publish(struct buffer *buffer, PyObject *arguments)
{
    const char *name;
    int is_shared, is_exclusive;
    if (!PyArg_ParseTuple(arguments, "ypp", &name, &is_shared, &is_exclusive))
        return NULL;
    uint32_t flags = (is_shared ? GEMMD_SHARED : 0) | (is_exclusive ? GEMMD_EXCLUSIVE : 0);
    PyThreadState *thread = PyEval_SaveThread();
    gemmd_code code = gemmd_publish(buffer->handle, name, flags);
    PyEval_RestoreThread(thread);
    return module_none_if(errors_check(code));
}

static PyObject *append_to(struct buffer *buffer, PyObject *arguments)
{
    const char *name;
    if (!PyArg_ParseTuple(arguments, "y", &name))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    gemmd_code code =
        gemmd_append(buffer->connection->handle, name, &(gemmd_view){.buffer = buffer->handle});
    PyEval_RestoreThread(thread);
    return module_none_if(errors_check(code));
}

static PyObject *clear(struct buffer *buffer, PyObject *Py_UNUSED(nothing))
{
    PyThreadState *thread = PyEval_SaveThread();
    gemmd_code code = gemmd_clear(buffer->handle);
    PyEval_RestoreThread(thread);
    return module_none_if(errors_check(code));
}

static PyObject *last_job(struct buffer *buffer, PyObject *Py_UNUSED(nothing))
{
    return PyLong_FromUnsignedLongLong(buffer->last_job);
}

bool buffer_init(PyObject *module)
{
    static PyMethodDef methods[] = {
        {"layout", MODULE_METHOD(layout), METH_NOARGS, NULL},
        {"map", MODULE_METHOD(map), METH_NOARGS, NULL},
        {"publish", MODULE_METHOD(publish), METH_VARARGS, NULL},
        {"append_to", MODULE_METHOD(append_to), METH_VARARGS, NULL},
        {"clear", MODULE_METHOD(clear), METH_NOARGS, NULL},
        {"last_job", MODULE_METHOD(last_job), METH_NOARGS, NULL},
        {0},
    };
    static PyType_Slot slots[] = {
        {Py_tp_dealloc, destroy}, {Py_tp_methods, methods}, {Py_bf_getbuffer, offer_memory}, {0}};
    static PyType_Spec spec = {"gemmd._library.Buffer", sizeof(struct buffer), 0, MODULE_TYPE_FLAGS,
                               slots};
    buffer_type = module_add_type(module, &spec);
    return buffer_type != NULL;
}
