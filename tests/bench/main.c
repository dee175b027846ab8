#include <string.h>

#include "kernel_suite.h"
#include "options.h"
#include "report.h"
#include "service_suite.h"

static bool wants(const struct options *options, const char *suite)
{
    return !options->suite || strcmp(options->suite, suite) == 0;
}

int main(int argc, char **argv)
{
    struct options options = options_parse(argc, argv);
    struct report report = report_begin(options.json);
    if (wants(&options, "service"))
        service_suite_run(&options, &report);
    if (wants(&options, "kernel"))
        kernel_suite_run(&options, &report);
    if (report.rows == 0 && report.failures == 0)
        report_failure(&report, "--case", "no case matches");
    report_end(&report);
    return report.failures > 0;
}
