#include "packed.h"

#include "buffer.h"
#include "connection.h"
#include "errors.h"
#include "operands.h"

static PyObject *allocate(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct connection *connection;
    gemmd_scheme scheme = {.size = sizeof scheme};
    int has_blocks;
    unsigned long long rows, cols;
    const char *groups;
    Py_ssize_t groups_size;
    if (!PyArg_ParseTuple(arguments, "O!(IIp)(KK)z#", connection_type, &connection, &scheme.packing,
                          &scheme.group, &has_blocks, &rows, &cols, &groups, &groups_size))
        return NULL;
    if (groups && (size_t)groups_size / sizeof(int32_t) != cols) {
        errors_refuse("groups: it must have one for each of the %llu columns", cols);
        return NULL;
    }
    scheme.flags = has_blocks ? GEMMD_BLOCKS : 0;
    scheme.groups = (const void *)groups;
    gemmd_buffer *buffer = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    gemmd_code code = gemmd_allocate_packed(connection->handle, &scheme, rows, cols, &buffer);
    PyEval_RestoreThread(thread);
    return buffer_adopt(connection, buffer, code);
}

static bool take(struct operands *operands, PyObject *array, gemmd_view *view, const char *name)
{
    return operands_take(operands, array, false, view) ||
           errors_refuse("%s: it must be an aligned array of one of gemmd's types", name);
}

static PyObject *quantize(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct buffer *buffer;
    unsigned long long first_row;
    PyObject *values;
    gemmd_loss loss = {.size = sizeof loss};
    if (!PyArg_ParseTuple(arguments, "O!KO(ddd)", buffer_type, &buffer, &first_row, &values,
                          &loss.largest, &loss.squared_errors, &loss.squared_values))
        return NULL;
    struct operands operands;
    gemmd_view from;
    operands_begin(&operands, buffer->connection);
    bool is_filled = take(&operands, values, &from, "values");
    if (is_filled) {
        PyThreadState *thread = PyEval_SaveThread();
        gemmd_code code = gemmd_quantize(buffer->handle, first_row, &from, &loss);
        PyEval_RestoreThread(thread);
        is_filled = errors_check(code);
    }
    operands_release(&operands);
    return is_filled ? Py_BuildValue("ddd", loss.largest, loss.squared_errors, loss.squared_values)
                     : NULL;
}

static PyObject *pack(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct buffer *buffer;
    unsigned long long first_row;
    PyObject *codes, *scales, *zeros;
    if (!PyArg_ParseTuple(arguments, "O!KOOO", buffer_type, &buffer, &first_row, &codes, &scales,
                          &zeros))
        return NULL;
    struct operands operands;
    gemmd_view codes_view, scales_view, zeros_view;
    bool has_zeros = zeros != Py_None;
    operands_begin(&operands, buffer->connection);
    bool is_filled = take(&operands, codes, &codes_view, "codes") &&
                     take(&operands, scales, &scales_view, "scales") &&
                     (!has_zeros || take(&operands, zeros, &zeros_view, "zeros"));
    if (is_filled) {
        PyThreadState *thread = PyEval_SaveThread();
        gemmd_code code = gemmd_pack(buffer->handle, first_row, &codes_view, &scales_view,
                                     has_zeros ? &zeros_view : NULL);
        PyEval_RestoreThread(thread);
        is_filled = errors_check(code);
    }
    operands_release(&operands);
    return module_none_if(is_filled);
}

bool packed_init(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"allocate_packed", allocate, METH_VARARGS, NULL},
        {"quantize", quantize, METH_VARARGS, NULL},
        {"pack", pack, METH_VARARGS, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions) == 0;
}
