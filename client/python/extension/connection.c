#include "connection.h"

#include <stdlib.h>

#include "buffer.h"
#include "errors.h"
#include "signals.h"

PyTypeObject *connection_type;

static PyObject *construct(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    gemmd_options options = {.size = sizeof options, .interrupted = signals_interrupted};
    int chooses_device;
    Py_ssize_t path_size;
    if (!PyArg_ParseTuple(arguments, "z#pIK", &options.socket_path, &path_size, &chooses_device,
                          &options.device, &options.timeout_ms))
        return NULL;
    options.flags = GEMMD_RECONNECT | (chooses_device ? GEMMD_CHOOSE_DEVICE : 0);
    struct connection *connection = (struct connection *)PyType_GenericAlloc(type, 0);
    if (!connection)
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    gemmd_code code = gemmd_connect(&options, &connection->handle);
    PyEval_RestoreThread(thread);
    if (!errors_check(code))
        Py_CLEAR(connection);
    return (PyObject *)connection;
}

static void destroy(struct connection *connection)
{
    PyThreadState *thread = PyEval_SaveThread();
    gemmd_disconnect(connection->handle);
    PyEval_RestoreThread(thread);
    module_free_object((PyObject *)connection);
}

static PyObject *socket_path(struct connection *connection, PyObject *Py_UNUSED(nothing))
{
    return PyUnicode_DecodeFSDefault(gemmd_socket_path(connection->handle));
}

static PyObject *home_device(struct connection *connection, PyObject *Py_UNUSED(nothing))
{
    const gemmd_client *client = connection->handle;
    return Py_BuildValue("s", gemmd_device_name(client, gemmd_home_device(client)));
}

struct attempt {
    PyObject *function, *result;
};

static gemmd_code call_attempt(void *context, bool anew)
{
    struct attempt *attempt = context;
    PyErr_Clear(); // the last one's
    attempt->result =
        PyObject_CallFunctionObjArgs(attempt->function, anew ? Py_True : Py_False, NULL);
    return !attempt->result && errors_is_not_found() ? GEMMD_NOT_FOUND : GEMMD_OK;
}

static PyObject *retry(struct connection *connection, PyObject *function)
{
    struct attempt attempt = {function, NULL};
    gemmd_retry(connection->handle, call_attempt, &attempt);
    return attempt.result;
}

// Buffers

static PyObject *allocate_host(struct connection *connection, PyObject *arguments)
{
    unsigned long long size;
    if (!PyArg_ParseTuple(arguments, "K", &size))
        return NULL;
    gemmd_buffer *buffer = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    gemmd_code code = gemmd_allocate_host(connection->handle, size, &buffer);
    PyEval_RestoreThread(thread);
    return buffer_adopt(connection, buffer, code);
}

static PyObject *allocate_matrix(struct connection *connection, PyObject *arguments)
{
    gemmd_dtype dtype;
    int is_exportable;
    uint64_t shape[3];
    if (!PyArg_ParseTuple(arguments, "IpK|KK", &dtype, &is_exportable, &shape[0], &shape[1],
                          &shape[2]))
        return NULL;
    uint64_t rank = (uint64_t)PyTuple_Size(arguments) - 2;
    gemmd_buffer *buffer = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    gemmd_code code = gemmd_allocate_matrix(connection->handle, dtype, rank, shape,
                                            is_exportable ? GEMMD_EXPORTABLE : 0, &buffer);
    PyEval_RestoreThread(thread);
    return buffer_adopt(connection, buffer, code);
}

static PyObject *buffer_under(struct connection *connection, PyObject *array)
{
    Py_buffer memory;
    if (PyObject_GetBuffer(array, &memory, PyBUF_STRIDES) < 0)
        return NULL;
    struct buffer *buffer = buffer_at(connection, memory.buf);
    PyObject *found = Py_NewRef(buffer ? (PyObject *)buffer : Py_None);
    PyBuffer_Release(&memory);
    return found;
}

// Names

static PyObject *open_name(struct connection *connection, PyObject *arguments)
{
    const char *name;
    if (!PyArg_ParseTuple(arguments, "y", &name))
        return NULL;
    gemmd_buffer *buffer = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    gemmd_code code = gemmd_open(connection->handle, name, &buffer);
    PyEval_RestoreThread(thread);
    return buffer_adopt(connection, buffer, code);
}

static PyObject *remove_name(struct connection *connection, PyObject *arguments)
{
    const char *name;
    if (!PyArg_ParseTuple(arguments, "y", &name))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    gemmd_code code = gemmd_remove(connection->handle, name);
    PyEval_RestoreThread(thread);
    return module_none_if(errors_check(code));
}

// Reports, as JSON text

static PyObject *report(struct connection *connection, gemmd_code (*ask)(gemmd_client *, char **))
{
    char *json = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    gemmd_code code = ask(connection->handle, &json);
    PyEval_RestoreThread(thread);
    PyObject *text = errors_check(code) ? PyBytes_FromString(json) : NULL;
    free(json);
    return text;
}

static PyObject *list_names(struct connection *connection, PyObject *Py_UNUSED(nothing))
{
    return report(connection, gemmd_list);
}

static PyObject *status(struct connection *connection, PyObject *Py_UNUSED(nothing))
{
    return report(connection, gemmd_status);
}

bool connection_init(PyObject *module)
{
    static PyMethodDef methods[] = {
        {"socket_path", MODULE_METHOD(socket_path), METH_NOARGS, NULL},
        {"home_device", MODULE_METHOD(home_device), METH_NOARGS, NULL},
        {"retry", MODULE_METHOD(retry), METH_O, NULL},
        {"allocate_host", MODULE_METHOD(allocate_host), METH_VARARGS, NULL},
        {"allocate_matrix", MODULE_METHOD(allocate_matrix), METH_VARARGS, NULL},
        {"buffer_under", MODULE_METHOD(buffer_under), METH_O, NULL},
        {"open", MODULE_METHOD(open_name), METH_VARARGS, NULL},
        {"remove", MODULE_METHOD(remove_name), METH_VARARGS, NULL},
        {"list", MODULE_METHOD(list_names), METH_NOARGS, NULL},
        {"status", MODULE_METHOD(status), METH_NOARGS, NULL},
        {0},
    };
    static PyType_Slot slots[] = {
        {Py_tp_new, construct}, {Py_tp_dealloc, destroy}, {Py_tp_methods, methods}, {0}};
    static PyType_Spec spec = {"gemmd._library.Connection", sizeof(struct connection), 0,
                               Py_TPFLAGS_DEFAULT, slots};
    connection_type = module_add_type(module, &spec);
    return connection_type != NULL;
}
