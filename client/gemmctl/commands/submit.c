// gemmctl submit: from files, through the service, to a file.

#include <unistd.h>

#include "check/check.h"
#include "command.h"
#include "service/matches.h"
#include "service/operands.h"
#include "service/progress.h"
#include "terminal/destination.h"
#include "terminal/quantity.h"
#include "vocabulary/dtype.h"

// An activation or a gate hides what came before it, so the service is asked for that too.
static bool verify_activated(struct operands *operands, struct claim claim, struct error *error)
{
    const struct matrix *d = claim.operands[OPERAND_D];
    struct matrix linear = matrix_shaped(dtype_accumulator(claim.operands[OPERAND_A]->view.dtype),
                                         d->view.batch, d->view.rows, d->view.cols);
    linear.axes = d->axes;
    claim.operands[OPERAND_D] = &linear;
    gemmd_product product = operands_product(operands);
    product.activation = GEMMD_ACTIVATION_NONE;
    product.gate = (gemmd_view){0};
    product.route = GEMMD_ROUTE_AUTO;
    product.deadline_us = 0;

    struct progress_report report;
    bool ok = progress_run(operands->service.client, product, 0, &linear, &report, error) &&
              check_product(&claim, error) &&
              check_activation(&claim, operands->options->product.activation, d, error);
    matrix_free(&linear);
    return ok;
}

static bool verify(struct operands *operands, struct error *error)
{
    struct claim claim;
    if (!operands_claim(operands, &claim, error))
        return false;
    bool is_linear = !operands->options->product.activation && !claim.operands[OPERAND_GATE];
    bool ok = is_linear ? check_product(&claim, error) : verify_activated(operands, claim, error);
    if (ok && !operands->options->json)
        fputs("gemmctl: the check passed\n", stderr);
    return ok;
}

static void print_summary(const struct operands *operands, const struct progress_report *report)
{
    const gemmd_result *result = &report->result;
    double flops = operands_flops(operands), computing = (double)result->compute_ns * 1e-9;
    char product[2 * MATRIX_SHAPE_TEXT];
    fprintf(stderr, "%s on %s, route %s: %s, %s", operands_describe(operands, product),
            gemmd_device_name(operands->service.client, result->device),
            gemmd_route_name(result->route), quantity_time(report->seconds).text,
            quantity_rate(flops, report->seconds).text);
    // Parts of a job may overlap, and then the sum of their times says little.
    if (computing > 0 && computing < report->seconds)
        fprintf(stderr, " (computing: %s)", quantity_time(computing).text);
    fputc('\n', stderr);
}

static bool print_json(const struct operands *operands, const struct matrix *d,
                       const struct progress_report *report, struct error *error)
{
    const gemmd_result *result = &report->result;
    json_t *timing =
        json_pack("{s:I, s:I, s:I}", "queue_ns", (json_int_t)result->queue_ns, "copy_ns",
                  (json_int_t)result->copy_ns, "compute_ns", (json_int_t)result->compute_ns);
    json_t *json = json_pack("{s:o, s:s, s:s, s:s, s:f, s:o, s:b}", "shape", service_json_shape(d),
                             "dtype", dtype_name(d->view.dtype), "device",
                             gemmd_device_name(operands->service.client, result->device), "route",
                             gemmd_route_name(result->route), "seconds", report->seconds, "timing",
                             timing, "checked", operands->options->check);
    return service_print_json(json, error);
}

static bool run(const struct operands *operands, struct matrix *d, struct progress_report *report,
                struct error *error)
{
    if (operands->options->top_k)
        return matches_find(d, operands, report, error);
    return progress_run(operands->service.client, operands_product(operands), 0, d, report, error);
}

static bool compute(struct operands *operands, struct matrix *d, struct error *error)
{
    const struct options *options = operands->options;
    struct output output;
    struct progress_report report;
    bool ok = destination_open(&output, options, d, error) && run(operands, d, &report, error) &&
              (!options->check || verify(operands, error)) &&
              destination_write(&output, options, d, error);
    output_close(&output);

    if (ok && options->json)
        return print_json(operands, d, &report, error);
    if (ok && isatty(STDERR_FILENO))
        print_summary(operands, &report);
    return ok;
}

static bool submit(const struct options *options, struct error *error)
{
    struct operands operands;
    struct matrix matches = {0};
    struct matrix *result = options->top_k ? &matches : &operands.sources[OPERAND_D].matrix;
    bool ok = operands_load(&operands, options, false, error) &&
              (!options->top_k || matches_describe(&matches, &operands, error)) &&
              compute(&operands, result, error);
    operands_free(&operands);
    matrix_free(&matches);
    return ok;
}

const struct command command_submit = {
    .name = "submit",
    .arguments = "A B",
    .fewest_arguments = 2,
    .most_arguments = 2,
    .option_groups = OPTIONS_OUTPUT | OPTIONS_PRODUCT | OPTIONS_JOB | OPTIONS_JSON | OPTIONS_DTYPE |
                     OPTIONS_READING,
    .summary = "multiply two matrices",
    .description =
        "Computes D = gate ⊙ activation(alpha · scale_a · scale_b · A·B + beta·C + bias),\n"
        "where A is mxk and B is kxn. An operand is FILE, FILE:TENSOR, @NAME, or - for\n"
        "standard input. A file is .npy, .npz, .safetensors, Matrix Market or other text.\n"
        "Types are promoted as NumPy would, and text is f64. With --json, the report\n"
        "takes the place of the CSV. Where no socket is named and no daemon answers, a\n"
        "private one is started. Ctrl-C cancels the job.\n",
    .examples = "  gemmctl submit a.csv b.csv\n"
                "  gemmctl submit x.npy model.safetensors:fc.weight --transpose-b \\\n"
                "      --dtype bf16 --activation gelu --check -o y.safetensors\n"
                "  gemmctl submit queries.npy @table --transpose-b --top-k 10\n",
    .run = submit,
};
