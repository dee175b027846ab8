// The names that the library gives out: of its release, of codes and of routes.
#include "gemmd.h"
#include "vocabulary/error.h"
#include "vocabulary/product.h"

const char *gemmd_version(void)
{
    return GEMMD_RELEASE;
}

const char *gemmd_code_name(gemmd_code code)
{
    return error_code_name(code);
}

const char *gemmd_route_name(gemmd_route route)
{
    return route_name(route);
}
