/* What the protocol asks of any storage: a folder, or the one that TEST_STORAGE names. */
#include <inttypes.h>
#include <unistd.h>

#include "base/random.h"
#include "support.h"

static struct storage *storage;

static void open_storage(void)
{
    const char *place = getenv("TEST_STORAGE");
    char *path = format_text(&err, "%s/%d", place ? place : scratch("run").text, (int)getpid());
    MUST(storage = storage_open(path, true, &err));
    MUST(storage->type->make_folder(storage, TEMPORARY_FOLDER, &err));
    free(path);
}

static void close_storage(void)
{
    storage_close(storage);
}

static void must_hold(const char *name, const char *text)
{
    struct bytes content = {0};
    MUST(file_read(storage, name, 1 << 20, &content, &err) && bytes_append(&content, "", 1, &err));
    ck_assert_str_eq((char *)content.data, text);
    free(content.data);
}

static void note_name(void *names, const char *name)
{
    json_object_set_new(names, name, json_true());
}

static size_t count_entries(const char *folder)
{
    json_t *names = json_object();
    MUST(storage_list(storage, folder, note_name, names, &err));
    const size_t count = json_object_size(names);
    json_decref(names);
    return count;
}

START_TEST(the_first_put_wins_unless_a_later_one_replaces_it)
{
    MUST(storage->type->probe(storage, &err));
    ck_assert(!storage->lacks_put_if_absent && !file_exists(storage, "a"));
    MUST(file_publish(storage, "a", "first", 5, PUT_IF_ABSENT, &err));
    MUST(file_publish(storage, "a", "second", 6, PUT_IF_ABSENT, &err));
    must_hold("a", "first");
    MUST(file_publish(storage, "a", "", 0, PUT_REPLACE, &err));
    MUST(storage->type->move(storage, "a", "b", &err));
    must_hold("b", "");
    ck_assert(!file_read_json(storage, "a", &err) && err.code == ENOENT);
    storage_remove(storage, "b");
    ck_assert(!file_exists(storage, "b"));
    ck_assert_uint_eq(count_entries(TEMPORARY_FOLDER), 0);
}
END_TEST

static bool is_named(const void *wanted, int64_t owner, const char *name)
{
    return owner == 7 && starts_with(name, wanted);
}

START_TEST(a_fenced_put_that_is_cancelled_cannot_commit)
{
    struct output cancelled, spared;
    storage->owner = 7;
    MUST(output_begin_fenced(&cancelled, storage, "old", &err) &&
         output_write(&cancelled, "x", 1, &err));
    MUST(output_begin_fenced(&spared, storage, "new", &err) && output_write(&spared, "y", 1, &err));
    storage->type->cancel_puts(storage, is_named, "old");
    ck_assert(!output_finish(&cancelled, true, PUT_IF_ABSENT, &err) && error_is_absence(&err));
    ck_assert(!file_exists(storage, "old"));
    MUST(output_finish(&spared, true, PUT_IF_ABSENT, &err));
    MUST(output_begin_fenced(&spared, storage, "new", &err) &&
         output_finish(&spared, output_write(&spared, "z", 1, &err), PUT_IF_ABSENT, &err));
    must_hold("new", "y");
    ck_assert_uint_eq(count_entries(TEMPORARY_FOLDER), 0);
}
END_TEST

START_TEST(a_large_file_is_put_and_read_in_any_order_and_never_as_a_mix_of_two)
{
    enum { SIZE = (33 << 20) + 5, HALF = SIZE / 2, PIECE = 100000 };
    uint8_t *data = allocate(1, SIZE, &err), *found = allocate(1, SIZE, &err);
    struct random random = {1};
    struct output output;
    struct input input;
    for (size_t i = 0; i < SIZE; i += 7)
        data[i] = (uint8_t)random_bits(&random);
    MUST(output_begin(&output, storage, "large", &err) &&
         output_write_at(&output, data + HALF, SIZE - HALF, HALF, &err) &&
         output_finish(&output, output_write_at(&output, data, HALF, 0, &err), PUT_REPLACE, &err));
    MUST(input_open(&input, storage, "large", &err));
    ck_assert_uint_eq(input.size, SIZE);
    MUST(input_read(&input, found + HALF, SIZE - HALF, HALF, &err) &&
         input_read(&input, found, HALF, 0, &err));
    ck_assert(memcmp(data, found, SIZE) == 0);

    MUST(file_publish(storage, "large", data + 1, SIZE - 1, PUT_REPLACE, &err));
    if (input_read(&input, found, PIECE, PIECE, &err))
        ck_assert(memcmp(data + PIECE, found, PIECE) == 0);
    else
        ck_assert_int_eq(err.kind, ERROR_STALE);
    input_close(&input);
    ck_assert_uint_eq(count_entries(TEMPORARY_FOLDER), 0);
    free(data);
    free(found);
}
END_TEST

START_TEST(a_listing_has_every_name_and_only_those_of_its_folder)
{
    const uint64_t count = from_environment("TEST_ENTRIES", 1005);
    MUST(storage->type->make_folder(storage, "many", &err));
    MUST(file_publish(storage, "many more", "", 0, PUT_UNSYNCED, &err));
    for (uint64_t i = 0; i < count; i++)
        MUST(file_publish(storage, name_of("many/<%" PRIu64 "> & é+", i).text, "", 0, PUT_UNSYNCED,
                          &err));
    json_t *names = json_object();
    MUST(storage_list(storage, "many", note_name, names, &err));
    ck_assert_uint_eq(json_object_size(names), count);
    ck_assert(json_object_get(names, "<0> & é+"));
    json_object_clear(names);
    MUST(storage_list(storage, "", note_name, names, &err));
    json_object_del(names, TEMPORARY_FOLDER);
    ck_assert(json_object_size(names) == 2 && json_object_get(names, "many"));
    json_decref(names);
}
END_TEST

START_TEST(each_line_of_two_writers_stands_once_and_in_its_order)
{
    enum { LINES = 40 };
    struct storage *writers[2];
    for (int writer = 0; writer < 2; writer++)
        MUST(writers[writer] = storage_open(storage->path, true, &err));
    for (int line = 0; line < 2 * LINES; line++) {
        struct storage *writer = writers[line % 2];
        MUST(writer->type->append(writer, "log", name_of("%d\n", line).text,
                                  line % 5 ? PUT_UNSYNCED : 0, &err));
        writer->type->wait(writer, "", "none", 10);
    }
    MUST(writers[0]->type->append(writers[0], "record", "a", 0, &err) &&
         writers[0]->type->append(writers[0], "record", "b", 0, &err));
    must_hold("record", "ab");
    storage_close(writers[0]);
    storage_close(writers[1]);
    struct bytes log = {0};
    long next[2] = {0, 1};
    MUST(file_read(storage, "log", 1 << 20, &log, &err) && bytes_append(&log, "", 1, &err));
    for (char *at = (char *)log.data; *at; at++) {
        const long line = strtol(at, &at, 10);
        ck_assert_int_eq(line, next[line % 2]);
        next[line % 2] += 2;
    }
    ck_assert(next[0] / 2 == LINES && next[1] / 2 == LINES);
    free(log.data);
}
END_TEST

static int leave_in_place(struct storage *dying, const char *name)
{
    (void)dying, (void)name;
    return 0;
}

static void must_probe_as(int64_t owner)
{
    struct storage other = *storage;
    other.system = &real_system;
    other.owner = owner;
    MUST(other.type->probe(&other, &err));
}

START_TEST(the_files_of_a_killed_probe_go_when_its_owner_probes_again)
{
    struct system_calls killed = real_system;
    killed.unlink = leave_in_place;
    storage->system = &killed;
    storage->owner = 7;
    MUST(storage->type->probe(storage, &err));
    storage->system = &real_system;
    must_probe_as(8);
    ck_assert(count_entries("") == 2 && count_entries(TEMPORARY_FOLDER) == 1);
    must_probe_as(7);
    ck_assert(count_entries("") == 1 && count_entries(TEMPORARY_FOLDER) == 0);
}
END_TEST

static int link_after_a_rival(struct storage *slow, const char *from, const char *to)
{
    slow->system = &real_system;
    must_probe_as(slow->owner);
    return real_system.link(slow, from, to);
}

START_TEST(a_probe_outlives_that_of_a_rival_for_its_id)
{
    struct system_calls slow = real_system;
    slow.link = link_after_a_rival;
    storage->system = &slow;
    MUST(storage->type->probe(storage, &err));
    ck_assert(!storage->lacks_put_if_absent && !storage->links_within_folder);
    ck_assert_uint_eq(count_entries(TEMPORARY_FOLDER), 0);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, open_storage, close_storage);
    tcase_add_test(tests, the_first_put_wins_unless_a_later_one_replaces_it);
    tcase_add_test(tests, a_fenced_put_that_is_cancelled_cannot_commit);
    tcase_add_test(tests, a_large_file_is_put_and_read_in_any_order_and_never_as_a_mix_of_two);
    tcase_add_test(tests, a_listing_has_every_name_and_only_those_of_its_folder);
    tcase_add_test(tests, each_line_of_two_writers_stands_once_and_in_its_order);
    if (getenv("TEST_STORAGE")) /* These two stand between a folder and the system. */
        return;
    tcase_add_test(tests, the_files_of_a_killed_probe_go_when_its_owner_probes_again);
    tcase_add_test(tests, a_probe_outlives_that_of_a_rival_for_its_id);
}
