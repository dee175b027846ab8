#include "options.h"

#include <ctype.h>
#include <fnmatch.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "vocabulary/product.h"

static const char help[] =
    "Usage: gemmd-bench [OPTION...]\n"
    "Times gemmd against its peers, after checking each result. A speed-up is the peer's time\n"
    "over gemmd's. The exit status is 1 if a result was wrong, a case could not run, or a row\n"
    "was under its floor.\n"
    "\n"
    "  --suite SUITE           run only kernel, service or tasks\n"
    "  --case PATTERN          run only such cases; may be repeated\n"
    "  --json                  print a JSON array; the table goes to standard error\n"
    "  --torch                 also time torch.compile on misaligned products, which is slow\n"
    "\n"
    "In place of the cases of the kernel suite, or with --suite service through the daemon:\n"
    "  --shapes FILE           the lines of a CSV file:\n"
    "                          "
    "dtype,m,n,k,layout[,offset_a,offset_b,offset_d[,batch[,precision]]]\n"
    "                          with offsets in elements and a layout of nn, nt, tn or tt\n"
    "  --sweep COUNT           random shapes, types, layouts and offsets\n"
    "  --seed NUMBER           for --sweep (default 1)\n"
    "  --route ROUTE           force this route, on these or on the kernel suite's cases\n"
    "  --packing TYPE[,GROUP]  in the kernel suite, pack B of those that are f16 or bf16 and "
    "leave\n"
    "                          out the rest: int4, int8 or fp8; 32, 64, 128, row or 128x128\n"
    "  --tune                  through the daemon, after it has tuned each as gemmctl tune would\n"
    "\n"
    "For the service suite, whose peers take most of its time to start:\n"
    "  --peers all|judge|none  judge leaves out those that no floor refers to; with none, no\n"
    "                          peer uses the GPU but those of blas-8192 (default all)\n"
    "\n"
    "For the kernel suite:\n"
    "  --all-routes            also time every route that applies, beside its predicted time\n"
    "\n"
    "Example: gemmd-bench --suite kernel --case 'odd-*' --json > odd.json\n";

static const struct option known[] = {
    {"suite", required_argument, NULL, 's'},   {"case", required_argument, NULL, 'c'},
    {"shapes", required_argument, NULL, 'f'},  {"sweep", required_argument, NULL, 'w'},
    {"seed", required_argument, NULL, 'e'},    {"route", required_argument, NULL, 'r'},
    {"packing", required_argument, NULL, 'k'}, {"all-routes", no_argument, NULL, 'a'},
    {"torch", no_argument, NULL, 't'},         {"json", no_argument, NULL, 'j'},
    {"peers", required_argument, NULL, 'p'},   {"help", no_argument, NULL, 'h'},
    {"tune", no_argument, NULL, 'u'},          {0},
};

static _Noreturn void refuse(const char *rule, const char *given)
{
    fprintf(stderr, "gemmd-bench: %s, not '%s'; see --help\n", rule, given);
    exit(2);
}

static uint64_t parse_number(const char *text, uint64_t least, const char *rule)
{
    char *end;
    uint64_t number = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || number < least || number > UINT32_MAX)
        refuse(rule, text);
    return number;
}

static enum peers parse_peers(const char *text)
{
    static const char *const names[] = {
        [PEERS_ALL] = "all", [PEERS_JUDGE] = "judge", [PEERS_NONE] = "none"};
    for (enum peers peers = PEERS_ALL; peers <= PEERS_NONE; peers++) {
        if (strcmp(text, names[peers]) == 0)
            return peers;
    }
    refuse("--peers takes all, judge or none", text);
}

static struct packing parse_packing(const char *text)
{
    char type[8] = "", group[16] = "128";
    sscanf(text, "%7[^,],%15s", type, group);
    const char *rule = "--packing takes int4, int8 or fp8, and 32, 64, 128, row or 128x128";
    struct packing packing = {.cols = 1, .blocks = strcmp(group, "128x128") == 0};
    uint64_t width = packing.blocks              ? PACKING_BLOCK
                     : strcmp(group, "row") == 0 ? 0
                                                 : parse_number(group, 1, rule);
    if (!packing_parse(type, &packing.type) || !packing_settle(&packing, width, &(struct error){0}))
        refuse(rule, text);
    return packing;
}

static void apply(struct options *options, int key, const char *value)
{
    switch (key) {
    case 's':
        if (strcmp(value, "kernel") != 0 && strcmp(value, "service") != 0 &&
            strcmp(value, "tasks") != 0)
            refuse("--suite takes kernel, service or tasks", value);
        options->suite = value;
        break;
    case 'c':
        if (options->case_count == OPTIONS_MAX_CASES)
            refuse("--case can be given 64 times", value);
        options->cases[options->case_count++] = value;
        break;
    case 'p':
        options->peers = parse_peers(value);
        break;
    case 'f':
        options->shapes = value;
        break;
    case 'w':
        options->sweep = parse_number(value, 1, "--sweep takes a positive number");
        break;
    case 'e':
        options->seed = parse_number(value, 0, "--seed takes a number below 2^32");
        break;
    case 'r':
        if (!route_parse(value, &options->route))
            refuse("--route takes auto, cublaslt, padded, tma, repack+cublaslt or repack+tma",
                   value);
        break;
    case 'k':
        options->packing = parse_packing(value);
        break;
    case 'a':
        options->all_routes = true;
        break;
    case 't':
        options->torch = true;
        break;
    case 'u':
        options->tune = true;
        break;
    case 'j':
        options->json = true;
        break;
    case 'h':
        fputs(help, stdout);
        exit(0);
    default:
        exit(2); // getopt has said why
    }
}

struct options options_parse(int argc, char **argv)
{
    struct options options = {.seed = 1};
    for (int key; (key = getopt_long(argc, argv, "h", known, NULL)) != -1;)
        apply(&options, key, optarg);
    if (optind < argc)
        refuse("only options are expected", argv[optind]);
    if (options_list_shapes(&options) && !options.suite)
        options.suite = options.tune ? "service" : "kernel";
    if (options.tune && (!options_list_shapes(&options) || strcmp(options.suite, "service") != 0))
        refuse("--tune goes with --shapes or --sweep in the service suite",
               options_list_shapes(&options) ? options.suite : "cases");
    if (packing_is_present(&options.packing) &&
        (!options_list_shapes(&options) || strcmp(options.suite, "kernel") != 0))
        refuse("--packing goes with --shapes or --sweep in the kernel suite",
               options_list_shapes(&options) ? options.suite : "cases");
    if (options_list_shapes(&options) && strcmp(options.suite, "tasks") == 0)
        refuse("--shapes and --sweep belong to the kernel and service suites", options.suite);
    return options;
}

bool options_list_shapes(const struct options *options)
{
    return options->shapes || options->sweep > 0;
}

bool options_select(const struct options *options, const char *name)
{
    for (size_t i = 0; i < options->case_count; i++) {
        if (fnmatch(options->cases[i], name, 0) == 0)
            return true;
    }
    return options->case_count == 0;
}
