#include "support.h"

#include <ftw.h>
#include <stdarg.h>

#include "base/text.h"
#include "storage/file.h"

struct error err;

static char folder[256];

static void make_folder(void)
{
    const char *parent = getenv("TMPDIR");
    snprintf(folder, sizeof folder, "%s/fedavg-test-XXXXXX", parent ? parent : "/tmp");
    ck_assert(mkdtemp(folder));
    setenv("XDG_STATE_HOME", scratch("xdg").text, 1);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status;
    (void)kind;
    (void)place;
    return remove(path);
}

static void remove_folder(void)
{
    ck_assert_int_eq(nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS), 0);
}

struct path scratch(const char *format, ...)
{
    struct path path;
    int length = snprintf(path.text, sizeof path.text, "%s/", folder);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path.text + length, sizeof path.text - (size_t)length, format, arguments);
    va_end(arguments);
    struct path parent = path;
    *strrchr(parent.text, '/') = '\0';
    storage_close(storage_open(parent.text, true, &err));
    return path;
}

void write_file(struct path path, const void *data, size_t size)
{
    MUST(file_publish(user_paths(), path.text, data, size, PUT_REPLACE | PUT_UNSYNCED, &err));
}

struct bytes read_file(struct path path)
{
    struct bytes bytes = {0};
    MUST(file_read(user_paths(), path.text, SIZE_MAX, &bytes, &err));
    return bytes;
}

struct checkpoint *vector_checkpoint(const char *name, const float *values, size_t count)
{
    struct checkpoint *checkpoint = checkpoint_create(&err);
    MUST(checkpoint && checkpoint_add(checkpoint, "", name, dtype_f32, 1, &count, &err) &&
         checkpoint_allocate(checkpoint, &err));
    memcpy(checkpoint->tensors[0].data, values, count * sizeof *values);
    return checkpoint;
}

uint64_t from_environment(const char *name, uint64_t otherwise)
{
    const char *text = getenv(name);
    return text ? strtoull(text, NULL, 10) : otherwise;
}

double relative_error(const double *found, const double *wanted, size_t count)
{
    double difference = 0, size = 0;
    for (size_t i = 0; i < count; i++) {
        difference += (found[i] - wanted[i]) * (found[i] - wanted[i]);
        size += wanted[i] * wanted[i];
    }
    return difference == 0 ? 0 : sqrt(difference / size);
}

int main(void)
{
    Suite *suite = suite_create(program_invocation_short_name);
    TCase *tests = tcase_create("all");
    tcase_set_timeout(tests, 600);
    tcase_add_checked_fixture(tests, make_folder, remove_folder);
    add_tests(tests);
    suite_add_tcase(suite, tests);
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
