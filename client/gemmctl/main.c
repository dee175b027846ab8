// gemmctl, the command-line client: finds the subcommand, and turns how it ended into a message and
// an exit status.

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "commands/command.h"
#include "matrix/escape.h"
#include "matrix/mapping.h"
#include "terminal/interrupt.h"

static const struct command *const commands[] = {
    &command_submit, &command_explain, &command_put, &command_load,    &command_get,  &command_ls,
    &command_rm,     &command_status,  &command_top, &command_metrics, &command_tune, &command_run,
};

enum {
    COMMAND_COUNT = sizeof commands / sizeof(const struct command *),
};

static void print_overview(FILE *stream)
{
    fputs("Usage: gemmctl COMMAND [ARGUMENT...]\n\n"
          "Multiplies matrices through the gemmd service, and shows what it is doing.\n\n"
          "Commands:\n",
          stream);
    for (size_t i = 0; i < COMMAND_COUNT; i++)
        fprintf(stream, "  %-9s %s\n", commands[i]->name, commands[i]->summary);
    fputs("\nOptions:\n", stream);
    options_print(stream, OPTIONS_COMMON);
    fputs("      --version           print the version\n\n"
          "Exit status: 0 done, 1 failed, 2 wrong usage.\n\n"
          "Examples:\n"
          "  gemmctl submit a.npy b.csv -o d.npy\n"
          "  gemmctl submit --help\n",
          stream);
}

static void print_help(const struct command *command)
{
    printf("Usage: gemmctl %s [OPTION...]%s%s\n\n%s\nOptions:\n", command->name,
           command->arguments[0] ? " " : "", command->arguments, command->description);
    options_print(stdout, command->option_groups | OPTIONS_COMMON);
    printf("\nExamples:\n%s", command->examples);
}

static int refuse_usage(const struct command *command, const struct error *error)
{
    escape_line(stderr, "gemmctl: %s", error->message);
    fprintf(stderr, "Try 'gemmctl %s%s--help'.\n", command ? command->name : "",
            command ? " " : "");
    return EXIT_USAGE;
}

static const struct command *find_command(const char *name)
{
    for (size_t i = 0; i < COMMAND_COUNT; i++) {
        if (strcmp(name, commands[i]->name) == 0)
            return commands[i];
    }
    return NULL;
}

// Only --socket may come before the command's name.
static int find_name(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], "--socket") == 0)
        return 3;
    return argc > 1 && strncmp(argv[1], "--socket=", strlen("--socket=")) == 0 ? 2 : 1;
}

static int run(const struct command *command, int argc, char **argv)
{
    struct options options;
    struct error error;
    if (!options_parse(&options, argc, argv, command->option_groups | OPTIONS_COMMON, &error))
        return refuse_usage(command, &error);
    if (options.help) {
        print_help(command);
        return EXIT_SUCCESS;
    }
    if (options.argument_count < command->fewest_arguments ||
        options.argument_count > command->most_arguments) {
        error_set(&error, GEMMD_INVALID_ARGUMENT, "%s takes %s, but was given %d argument%s",
                  command->name, command->arguments[0] ? command->arguments : "no arguments",
                  options.argument_count, options.argument_count == 1 ? "" : "s");
        return refuse_usage(command, &error);
    }

    if (!command->keeps_signals)
        interrupt_install();
    bool ok = command->run(&options, &error);
    if (!ok) {
        mapping_check_all(&error); // a file that shrank would be the true cause
        escape_line(stderr, "gemmctl: %s", error.message);
    }
    interrupt_resume();
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int dispatch(int argc, char **argv)
{
    int at = find_name(argc, argv);
    if (at >= argc) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    const char *name = argv[at];
    const struct command *command = find_command(name);
    if (command)
        return run(command, argc, argv);

    if (strcmp(name, "--version") == 0) {
        puts("gemmctl " GEMMCTL_VERSION);
    } else if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 ||
               strcmp(name, "help") == 0) {
        command = at + 1 < argc ? find_command(argv[at + 1]) : NULL;
        if (command)
            print_help(command);
        else
            print_overview(stdout);
    } else {
        struct error error;
        error_set(&error, GEMMD_INVALID_ARGUMENT, "'%s' is not a command", name);
        return refuse_usage(NULL, &error);
    }
    return EXIT_SUCCESS;
}

// Else the socket would take a closed stream's number, and be sent what is printed. The stand-in is
// opened the wrong way, so that using it still fails.
static void reserve_standard_streams(void)
{
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++) {
        if (fcntl(stream, F_GETFD) < 0)
            open("/dev/null", (stream == STDIN_FILENO ? O_WRONLY : O_RDONLY) | O_CLOEXEC);
    }
}

int main(int argc, char **argv)
{
    reserve_standard_streams();
    int status = dispatch(argc, argv);
    if (status == EXIT_SUCCESS && (fflush(stdout) != 0 || ferror(stdout))) {
        perror("gemmctl: standard output: cannot write");
        return EXIT_FAILURE;
    }
    return status;
}
