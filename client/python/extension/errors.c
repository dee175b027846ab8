#include "errors.h"

static PyObject *error_for, *invalid_argument, *not_found;

bool errors_init(void)
{
    error_for = module_import("gemmd._errors", "error_for");
    invalid_argument = error_for ? module_import("gemmd._errors", "InvalidArgumentError") : NULL;
    not_found = invalid_argument ? module_import("gemmd._errors", "NotFoundError") : NULL;
    return not_found != NULL;
}

PyObject *errors_make(gemmd_code code, const char *message)
{
    return PyObject_CallFunction(error_for, "sy", gemmd_code_name(code), message);
}

bool errors_check(gemmd_code code)
{
    if (PyErr_Occurred())
        return false;
    if (code == GEMMD_OK)
        return true;
    PyObject *error = errors_make(code, gemmd_last_error());
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return false;
}

bool errors_is_not_found(void)
{
    return PyErr_ExceptionMatches(not_found);
}

bool errors_refuse(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    PyErr_FormatV(invalid_argument, format, arguments);
    va_end(arguments);
    return false;
}
