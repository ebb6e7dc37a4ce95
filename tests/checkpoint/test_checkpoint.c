#include "base/random.h"
#include "checkpoint/any_format.h"
#include "checkpoint/pth.h"
#include "support.h"
#include "train/description.h"
#include "train/foreign.h"

static struct checkpoint *random_checkpoint(struct random *random)
{
    static const char *const types[] = {"F64", "F32", "F16", "BF16", "I64",
                                        "I32", "I16", "I8",  "U8",   "BOOL"};
    struct checkpoint *checkpoint = checkpoint_create(&err);
    for (size_t i = random_below(random, 6); i-- > 0;) {
        const size_t shape[] = {random_below(random, 5), 1 + random_below(random, 4), 3};
        MUST(checkpoint_add(checkpoint, (char[]){(char)('a' + i), 0}, ".\"é\"",
                            dtype_named(types[random_below(random, COUNT_OF(types))]),
                            random_below(random, 4), shape, &err));
    }
    MUST(checkpoint_allocate(checkpoint, &err) &&
         checkpoint_set_number(checkpoint, "samples", 0.1, &err));
    for (size_t i = 0; i < checkpoint->count; i++)
        for (size_t at = 0; at < checkpoint->tensors[i].bytes; at++)
            ((uint8_t *)checkpoint->tensors[i].data)[at] = (uint8_t)random_bits(random);
    return checkpoint;
}

START_TEST(both_formats_round_trip)
{
    const struct path path = scratch(_i % 2 ? "file.pth" : "file.safetensors");
    struct checkpoint *written = random_checkpoint(&(struct random){(uint64_t)_i}), *read = NULL;
    MUST(checkpoint_save(path.text, written, &err) && (read = checkpoint_load(path.text, &err)) &&
         checkpoint_check_layout(read, written, &err));
    for (size_t i = 0; i < read->count; i++)
        ck_assert_mem_eq(read->tensors[i].data, written->tensors[i].data, read->tensors[i].bytes);
    ck_assert(checkpoint_number(read, "samples", 0) == 0.1);
    checkpoint_destroy(written);
    checkpoint_destroy(read);
}
END_TEST

static struct checkpoint *parse(const uint8_t *data, size_t size)
{
    struct input input;
    input_from_memory(&input, "file", data, size);
    return safetensors_read(&input, &err);
}

START_TEST(every_flipped_bit_and_every_truncation_is_noticed)
{
    struct checkpoint *original = vector_checkpoint("weight", (float[]){1, 2, 3}, 3);
    MUST(checkpoint_set_text(original, "run", "abc", &err) &&
         checkpoint_save(scratch("file").text, original, &err));
    struct bytes file = read_file(scratch("file"));
    for (size_t bit = 0; bit < 8 * file.size; bit++) {
        file.data[bit / 8] ^= 1U << bit % 8;
        struct checkpoint *read = parse(file.data, file.size);
        ck_assert_msg(!read && err.kind == ERROR_DAMAGED, "bit %zu of byte %zu", bit % 8, bit / 8);
        file.data[bit / 8] ^= 1U << bit % 8;
    }
    for (size_t size = 0; size < file.size; size++)
        MUST_FAIL(parse(file.data, size), "truncated");
    free(file.data);
    checkpoint_destroy(original);
}
END_TEST

static const char *const bad_headers[][2] = {
    {"{'a':{'dtype':'F32','shape':[2],'data_offsets':[0,4]}}", "is F32[2], but has 4 bytes"},
    {"{'a':{'dtype':'F31','shape':[1],'data_offsets':[0,4]}}", "unknown type"},
    {"{'a':{'dtype':'U8','shape':[-4],'data_offsets':[0,4]}}", "no valid shape"},
    {"{'a':{'dtype':'U8','shape':[4294967296,4294967296,4],'data_offsets':[0,0]}}",
     "impossible shape"},
    {"{'a':{'dtype':'U8','shape':[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,4],'data_offsets':[0,4]}}",
     "more than 16 dimensions"},
    {"{'a':{'dtype':'U8','shape':[4],'data_offsets':[0,4]},'b':{'dtype':'U8','shape':[2],'data_"
     "offsets':[2,4]}}",
     "overlaps"},
    {"{'a':{'dtype':'U8','shape':[2],'data_offsets':[0,2]},'a':{'dtype':'U8','shape':[2],'data_"
     "offsets':[2,4]}}",
     "duplicate"},
    {"{'a':{'dtype':'U8','shape':[1],'data_offsets':[0,1]}}", "3 stray bytes"},
    {"{'__metadata__':{'n':1}}", "is not text"},
};

START_TEST(a_bad_header_is_refused)
{
    uint8_t file[256] = {0};
    const size_t length = strlen(bad_headers[_i][0]);
    write_little_endian(file, 8, length);
    for (size_t i = 0; i < length; i++)
        file[8 + i] = bad_headers[_i][0][i] == '\'' ? '"' : (uint8_t)bad_headers[_i][0][i];
    MUST_FAIL(parse(file, 8 + length + 4), bad_headers[_i][1]);
}
END_TEST

START_TEST(a_pickle_that_calls_anything_is_refused_by_name)
{
    const char pickle[] = "\x80\x02"
                          "cbuiltins\nprint\n)R.";
    write_file(scratch("file.pth"), pickle, sizeof pickle - 1);
    MUST_FAIL(checkpoint_load(scratch("file.pth").text, &err), "refers to builtins.print");
}
END_TEST

START_TEST(narrow_floats_round_trip_and_round_to_even)
{
    static const char *const names[] = {"F16", "BF16", "F8_E5M2", "F8_E4M3"};
    static const double largest[] = {65504, 0x1.fep127, 57344, 448};
    const struct dtype *dtype = dtype_named(names[_i]);
    double most = 0, pair[2];
    size_t wrong = 0;
    for (uint32_t bits = 0; bits < 1U << dtype->bits; bits++) {
        uint16_t own = (uint16_t)bits, next = own + 1, back = 0, between = 0;
        dtype_decode(dtype, &pair[0], &own, 1);
        dtype_decode(dtype, &pair[1], &next, 1);
        dtype_encode(dtype, &back, pair, 1);
        dtype_encode(dtype, &between, &(double){(pair[0] + pair[1]) / 2}, 1);
        wrong += dtype_all_finite(dtype, &own, 1) != (isfinite(pair[0]) != 0) ||
                 (!isnan(pair[0]) && back != own);
        wrong += isfinite(pair[0] + pair[1]) && between != (own % 2 ? next : own);
        /* A hair off the middle decides, which it would not by way of a float. */
        dtype_encode(dtype, &back, &(double){nextafter((pair[0] + pair[1]) / 2, pair[0])}, 1);
        dtype_encode(dtype, &between, &(double){nextafter((pair[0] + pair[1]) / 2, pair[1])}, 1);
        wrong += isfinite(pair[0] + pair[1]) && (back != own || between != next);
        most = isfinite(pair[0]) ? fmax(most, pair[0]) : most;
    }
    ck_assert_uint_eq(wrong, 0);
    ck_assert_double_eq(most, largest[_i]);
    double extremes[] = {1e-300, 4 * most, -1e300, INFINITY, NAN};
    uint16_t narrow[COUNT_OF(extremes)];
    dtype_encode(dtype, narrow, extremes, COUNT_OF(extremes));
    dtype_decode(dtype, extremes, narrow, COUNT_OF(extremes));
    ck_assert(extremes[0] == 0 && isnan(extremes[4]) && signbit(extremes[2]));
    for (size_t i = 1; i < 4; i++)
        ck_assert(dtype->lacks_infinity ? isnan(extremes[i]) : isinf(extremes[i]));
}
END_TEST

START_TEST(a_run_takes_an_edited_file_or_an_index_for_damage)
{
    struct checkpoint *original = vector_checkpoint("weight", (float[]){1}, 1);
    const struct path folder = scratch("run"), path = scratch("run/file");
    MUST(checkpoint_save(path.text, original, &err));
    const char index[] = "{\"weight_map\": {\"weight\": \"file\"}}";
    write_file(scratch("run/index"), index, strlen(index));
    struct storage *run = storage_open(folder.text, false, &err);
    MUST(run);
    MUST_FAIL(checkpoint_open_verified(run, "index", &err), "not a safetensors file");
    ck_assert(err.kind == ERROR_DAMAGED);

    struct bytes file = read_file(path);
    file.data[file.size - 1] ^= 1;
    write_file(path, file.data, file.size);
    MUST_FAIL(checkpoint_open_verified(run, "file", &err), "file: damaged");
    ck_assert(err.kind == ERROR_DAMAGED && !strstr(err.message, "edited"));
    MUST_FAIL(checkpoint_load(path.text, &err), "edited");
    ck_assert(err.kind == ERROR_DAMAGED);
    storage_close(run);
    free(file.data);
    checkpoint_destroy(original);
}
END_TEST

static size_t allocations, doomed;

/* jansson's parser does not survive losing its token buffer, which doubles from 16 bytes. */
static void *allocate_unless_doomed(size_t size)
{
    const bool may_be_token = size > 16 && (size & (size - 1)) == 0;
    if (may_be_token || ++allocations != doomed)
        return malloc(size);
    errno = ENOMEM;
    return NULL;
}

START_TEST(a_lack_of_memory_is_not_taken_for_missing_metadata)
{
    struct checkpoint *checkpoint = checkpoint_create(&err);
    struct description written = {"custom",
                                  json_pack("[s]", "linear"),
                                  json_pack("[ss]", "a", "b"),
                                  {3, 8, 8}},
                       read;
    MUST(description_write(&written, checkpoint, &err));
    json_set_alloc_funcs(allocate_unless_doomed, free);
    for (doomed = 1; doomed == 1 || allocations + 1 >= doomed; doomed++) {
        allocations = 0;
        if (description_read(&read, checkpoint, &err))
            ck_assert(json_equal(read.layers, written.layers) &&
                      json_equal(read.classes, written.classes));
        else
            ck_assert_msg(strstr(err.message, "memory"), "allocation %zu: %s", doomed, err.message);
        description_release(&read);
    }
    json_set_alloc_funcs(malloc, free);
    ck_assert_uint_gt(doomed, 10);
    description_release(&written);
    checkpoint_destroy(checkpoint);
}
END_TEST

START_TEST(a_lack_of_memory_does_not_skip_the_matching_of_classes)
{
    struct checkpoint *ours = vector_checkpoint("bias", (float[]){0, 0}, 2),
                      *theirs = vector_checkpoint("bias", (float[]){1, 2}, 2);
    const float *bias = ours->tensors->data;
    const struct layout layout = {ours, &(struct layout_entry){ours->tensors}};
    json_t *classes = json_pack("[ss]", "b", "c");
    MUST(checkpoint_set_text(theirs, "classes", "[\"a\", \"b\"]", &err));
    json_set_alloc_funcs(allocate_unless_doomed, free);
    for (doomed = 1; doomed == 1 || allocations + 1 >= doomed; doomed++) {
        struct description read;
        allocations = 0;
        MUST(checkpoint_zero(ours, &err));
        const bool described = description_read_partial(&read, theirs, &err);
        struct new_head head = {classes, read.classes};
        if (described && foreign_weights_take(ours, theirs, &layout,
                                              &(struct description){"custom"}, &head, &err))
            ck_assert(bias[0] == 2 && bias[1] == 0);
        else
            ck_assert_msg(strstr(err.message, "memory"), "allocation %zu: %s", doomed, err.message);
        json_decref(head.their_rows);
        description_release(&read);
    }
    json_set_alloc_funcs(malloc, free);
    ck_assert_uint_gt(doomed, 10);
    json_decref(classes);
    checkpoint_destroy(ours);
    checkpoint_destroy(theirs);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, both_formats_round_trip, 0, 40);
    tcase_add_test(tests, every_flipped_bit_and_every_truncation_is_noticed);
    tcase_add_loop_test(tests, a_bad_header_is_refused, 0, COUNT_OF(bad_headers));
    tcase_add_test(tests, a_pickle_that_calls_anything_is_refused_by_name);
    tcase_add_loop_test(tests, narrow_floats_round_trip_and_round_to_even, 0, 4);
    tcase_add_test(tests, a_run_takes_an_edited_file_or_an_index_for_damage);
    tcase_add_test(tests, a_lack_of_memory_is_not_taken_for_missing_metadata);
    tcase_add_test(tests, a_lack_of_memory_does_not_skip_the_matching_of_classes);
}
