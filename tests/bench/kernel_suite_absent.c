// The kernel suite of a build without CUDA.
#include "kernel_suite.h"

#include <stdlib.h>

#include "kernel_case.h"

void kernel_suite_run(const struct options *options, struct report *report)
{
    struct kernel_cases cases;
    struct error error;
    if (!kernel_case_select(options, &cases, &error))
        report_failure(report, "kernel", error.message);
    else if (cases.count > 0)
        report_failure(report, "kernel", "this suite needs a GPU and a build with CUDA");
    free(cases.items);
}
