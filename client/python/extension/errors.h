// From libgemmd's codes to the package's exceptions.
#pragma once

#include "module.h"

bool errors_init(void);

// A new exception, not raised.
PyObject *errors_make(gemmd_code code, const char *message);
// Whether a call of libgemmd succeeded, with no signal handler raising meanwhile.
bool errors_check(gemmd_code code);
bool errors_is_not_found(void); // the exception that has been raised
// Raises InvalidArgumentError, with a format of PyUnicode_FromFormat's. Returns false.
bool errors_refuse(const char *format, ...);
