// Feeds a fuzz target every file of its corpus, as an ordinary test that needs no libFuzzer.

#include <criterion/criterion.h>
#include <glob.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void replay_file(const char *path)
{
    struct stat status;
    cr_assert_eq(stat(path, &status), 0, "cannot find %s", path);
    size_t size = (size_t)status.st_size;

    // Exactly as large as the input, so that a sanitizer sees a read past its end.
    uint8_t *data = malloc(size ? size : 1);
    FILE *file = fopen(path, "rb");
    cr_assert(data && file, "cannot open %s", path);
    cr_assert_eq(fread(data, 1, size, file), size, "cannot read %s", path);
    fclose(file);

    int verdict = LLVMFuzzerTestOneInput(data, size);
    cr_assert(verdict == 0 || verdict == -1, "%s: the target returned %d", path, verdict);
    free(data);
}

Test(replay, every_input_of_the_corpus_is_survived, .timeout = 120)
{
    char folder[PATH_MAX];
    cr_assert_not_null(realpath("/proc/self/exe", folder));
    *strrchr(folder, '/') = '\0';

    char pattern[2 * PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/corpus/%s/*", folder, CORPUS_NAME);
    glob_t inputs;
    cr_assert_eq(glob(pattern, 0, NULL, &inputs), 0, "no input matches %s", pattern);
    for (size_t i = 0; i < inputs.gl_pathc; i++)
        replay_file(inputs.gl_pathv[i]);
    globfree(&inputs);
}
