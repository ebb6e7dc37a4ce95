/* Encryption as a layer, and the envelopes that carry its keys. */
#include "base/random.h"
#include "privacy/chunks.h"
#include "privacy/cipher.h"
#include "privacy/keyring.h"
#include "support.h"

enum { LONGEST = 3 * CHUNK_BYTES + 5, HEADER_BYTES = 40, TAG_BYTES = 16 };

static const size_t sizes[] = {
    0, 1, CHUNK_BYTES - 1, CHUNK_BYTES, CHUNK_BYTES + 1, (size_t)2 * CHUNK_BYTES, LONGEST};
static uint8_t plain[LONGEST], found[LONGEST];

static struct storage *open_under(uint8_t key)
{
    struct storage *storage = storage_open(scratch("run").text, true, &err);
    MUST(storage && crypto_start(&err) &&
         (key == 0 || cipher_attach(storage, &(struct secret){{key}}, &err)));
    return storage;
}

START_TEST(ranges_are_put_in_any_order_and_got_back)
{
    struct storage *storage = open_under(1);
    struct random random = {(uint64_t)_i};
    struct output output;
    struct input input;
    const size_t size = sizes[_i];
    for (size_t i = 0; i < size; i++)
        plain[i] = (uint8_t)random_below(&random, 256);
    MUST(output_begin(&output, storage, "file", &err));
    for (size_t end = size, start; end > 0; end = start) {
        start = end - 1 - random_below(&random, min_size(end, 2 * CHUNK_BYTES + 9));
        MUST(output_write_at(&output, plain + start, end - start, start, &err));
    }
    MUST(output_finish(&output, true, PUT_IF_ABSENT, &err) &&
         input_open(&input, storage, "file", &err));
    ck_assert_uint_eq(input.size, size);
    for (int i = 0; i < 50; i++) {
        const size_t start = i > 0 ? random_below(&random, size + 1) : 0,
                     length = i > 0 ? random_below(&random, size - start + 1) : size;
        MUST(input_read(&input, found, length, start, &err));
        ck_assert_mem_eq(found, plain + start, length);
    }
    input_close(&input);
    storage_close(storage);
}
END_TEST

static void must_be_refused(struct storage *storage, struct bytes stored, const char *words)
{
    struct bytes read = {0};
    write_file(scratch("run/copy"), stored.data, stored.size);
    MUST_FAIL(file_read(storage, "copy", LONGEST, &read, &err), words);
    ck_assert_int_eq(err.kind, ERROR_DAMAGED);
    free(read.data);
}

START_TEST(no_two_chunks_look_alike_and_any_change_is_caught)
{
    struct storage *storage = open_under(1), *other = open_under(2);
    MUST(file_publish(storage, "a", plain, LONGEST, 0, &err) &&
         file_publish(storage, "b", plain, LONGEST, 0, &err));
    struct bytes a = read_file(scratch("run/a")), b = read_file(scratch("run/b"));
    uint8_t *first = a.data + HEADER_BYTES, *second = first + CHUNK_BYTES + TAG_BYTES;
    ck_assert_mem_ne(first, b.data + HEADER_BYTES, 16);
    ck_assert_mem_ne(first, second, 16);
    must_be_refused(other, a, "another key");
    for (size_t at = 8; at < a.size; at += at < HEADER_BYTES ? 7 : 16411) {
        a.data[at] ^= 1;
        must_be_refused(storage, a, "altered");
        a.data[at] ^= 1;
    }
    must_be_refused(storage, (struct bytes){a.data, a.size - 1}, "altered");
    must_be_refused(storage, (struct bytes){a.data, a.size - 5}, "cut short");
    must_be_refused(storage, (struct bytes){plain, 3}, "not encrypted");
    memcpy(first, second, CHUNK_BYTES + TAG_BYTES);
    must_be_refused(storage, a, "altered");
    free(a.data);
    free(b.data);
    storage_close(storage);
    storage_close(other);
}
END_TEST

/* The store's operator seals a key that it knows to the true roster. */
START_TEST(a_worker_takes_a_key_only_from_a_member)
{
    struct storage *storage = open_under(0);
    const struct key_pair member = signing_keys_of(&(struct secret){{1}}),
                          stranger = signing_keys_of(&(struct secret){{2}});
    struct roster roster;
    MUST(roster_parse(&roster, hex_of(member.public.bytes).text, &err));
    MUST_FAIL(run_key_agree(storage, &roster, &stranger, &err), "not in the roster");
    MUST_FAIL(run_key_agree(storage, &roster, &member, &err), "is not a member's");
    storage_remove(storage, RUN_KEY_FILE);
    MUST(run_key_agree(storage, &roster, &member, &err));
    roster_release(&roster);
    storage_close(storage);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, ranges_are_put_in_any_order_and_got_back, 0, COUNT_OF(sizes));
    tcase_add_test(tests, no_two_chunks_look_alike_and_any_change_is_caught);
    tcase_add_test(tests, a_worker_takes_a_key_only_from_a_member);
}
