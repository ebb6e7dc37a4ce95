#include <png.h>
#include <zlib.h>

#include <jpeglib.h>

#include "base/random.h"
#include "data/formats/pack.h"
#include "data/holdout.h"
#include "data/people.h"
#include "data/scan.h"
#include "data/test_shares.h"
#include "fs/archive_writer.h"
#include "run/partition.h"
#include "support.h"

enum { SIDE = 32, AREA = SIDE * SIDE };

static const struct data_options defaults;

/* One colour: (shade, shade + 1, shade + 2). */
static void write_png(struct path path, uint8_t shade, uint32_t side)
{
    uint8_t pixels[3 * 4 * AREA];
    for (size_t i = 0; i < sizeof pixels; i++)
        pixels[i] = (uint8_t)(shade + i % 3);
    png_image image = {
        .version = PNG_IMAGE_VERSION, .width = side, .height = side, .format = PNG_FORMAT_RGB};
    ck_assert(png_image_write_to_file(&image, path.text, 0, pixels, 0, NULL));
}

static void write_noisy_jpeg(struct path path)
{
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct jpeg = {.err = jpeg_std_error(&errors)};
    struct random random = {1};
    uint8_t row[SIDE];
    FILE *file = fopen(path.text, "wb");
    jpeg_create_compress(&jpeg);
    jpeg_stdio_dest(&jpeg, file);
    jpeg.image_width = jpeg.image_height = SIDE;
    jpeg.input_components = 1;
    jpeg.in_color_space = JCS_GRAYSCALE;
    jpeg_set_defaults(&jpeg);
    jpeg_start_compress(&jpeg, TRUE);
    for (size_t i = 0; i < AREA; i++) {
        row[i % SIDE] = (uint8_t)random_bits(&random);
        if (i % SIDE == SIDE - 1)
            jpeg_write_scanlines(&jpeg, (JSAMPROW[]){row}, 1);
    }
    jpeg_finish_compress(&jpeg);
    jpeg_destroy_compress(&jpeg);
    ck_assert_int_eq(fclose(file), 0);
}

/* Each set below has three training images, of shades 10, 20 and 30 and classes 0, 1 and 1, and a
 * test image of shade 40 and class 0. Returns its checksum. */
static uint32_t check_set(struct path path, const char *second_class, int tint, size_t skipped)
{
    struct dataset_index *dataset;
    struct images train, test;
    MUST(dataset = dataset_scan(path.text, &defaults, &err));
    ck_assert(dataset->counts[SPLIT_TRAIN] == 3 && dataset->counts[SPLIT_TEST] == 1 &&
              json_array_size(dataset->classes) == 2);
    ck_assert_str_eq(json_string_value(json_array_get(dataset->classes, 1)), second_class);
    ck_assert_uint_eq(dataset->skipped, skipped);
    MUST(images_load(&train, dataset, &(struct selection){SPLIT_TRAIN, (uint32_t[]){2, 0}, 2}, 1,
                     picture_form(8).shape, &err));
    MUST(images_load(&test, dataset, &(struct selection){SPLIT_TEST, NULL, 1}, 1,
                     picture_form(SIDE).shape, &err));
    ck_assert(train.labels[0] == 1 && train.labels[1] == 0 && test.labels[0] == 0);
    ck_assert(train.pixels[0] == 30 && train.pixels[example_bytes(train.form)] == 10);
    ck_assert(test.pixels[AREA - 1] == 40 && test.pixels[3 * AREA - 1] == 40 + 2 * tint);
    const uint32_t checksum = dataset->checksum;
    images_release(&train);
    images_release(&test);
    dataset_destroy(dataset);
    return checksum;
}

static const char *const layouts[][4] = {
    {"train/cat_1.png", "train/sea_lion_1.PNG", "train/sea_lion_2020_b.jpg", "test/cat_7.png"},
    {"down/Train/cat/x.png", "down/Train/sea_lion/a.png", "down/Train/sea_lion/more/b.png",
     "down/test/cat/x.png"},
};

START_TEST(image_folders_and_their_archives_read_alike)
{
    struct output output;
    struct archive_writer archive;
    MUST(output_begin(&output, user_paths(), scratch("archive").text, &err) &&
         archive_writer_open(&archive, &output, _i ? ARCHIVE_ZIP : ARCHIVE_TAR, &err));
    for (size_t i = 4; i-- > 0;) {
        const struct path path = scratch("set/%s", layouts[_i][i]);
        write_png(path, (uint8_t)(10 + 10 * i), i == 2 ? 50 : SIDE);
        struct bytes file = read_file(path);
        MUST(archive_writer_add(&archive, strstr(path.text, "set/"), file.data, file.size));
        free(file.data);
    }
    MUST(archive_writer_add(&archive, "__MACOSX/set/train/._cat_1.png", "x", 1));
    MUST(output_finish(&output, archive_writer_close(&archive, true), PUT_REPLACE, &err));
    write_file(scratch("set/train/._cat_1.png"), "x", 1);
    write_file(scratch("set/train/Thumbs.db"), "x", 1);
    write_file(scratch("set/output/log.txt"), "x", 1);
    write_file(scratch("set/notes.txt"), "x", 1);
    write_file(scratch("set/logo.png"), "x", 1);
    ck_assert_uint_eq(check_set(scratch("set"), "sea_lion", 1, 2),
                      check_set(scratch("archive"), "sea_lion", 1, 0));
}
END_TEST

START_TEST(an_accent_is_the_same_however_it_is_spelt)
{
    const char *const spellings[] = {"th\xc3\xa9", "the\xcc\x81"};
    uint32_t checksums[2];
    for (size_t set = 0; set < 2; set++) {
        write_png(scratch("%zu/train/cat/1.png", set), 10, SIDE);
        write_png(scratch("%zu/train/%s/1.png", set, spellings[set]), 20, SIDE);
        write_png(scratch("%zu/train/%s/2.png", set, spellings[1]), 30, SIDE);
        write_png(scratch("%zu/test/cat/1.png", set), 40, SIDE);
        checksums[set] = check_set(scratch("%zu", set), spellings[0], 1, 0);
    }
    ck_assert_uint_eq(checksums[0], checksums[1]);
}
END_TEST

static void write_cifar(struct path path, const char *records)
{
    uint8_t bytes[2][1 + 3 * AREA];
    size_t count = strlen(records) / 2;
    for (size_t i = 0; i < count; i++) {
        bytes[i][0] = (uint8_t)(records[2 * i] - '0');
        for (size_t at = 0; at < sizeof bytes[i] - 1; at++)
            bytes[i][1 + at] = (uint8_t)(10 * (size_t)(records[2 * i + 1] - '0') + at / AREA);
    }
    write_file(path, bytes, count * sizeof bytes[0]);
}

START_TEST(cifar_batches_are_read_and_can_be_packed)
{
    write_cifar(scratch("set/bin/data_batch_1.bin"), "0112");
    write_cifar(scratch("set/bin/data_batch_2.bin"), "13");
    write_cifar(scratch("set/bin/test_batch.bin"), "04");
    write_file(scratch("set/bin/batches.meta.txt"), "plane\r\n car \n \n", 15);
    check_set(scratch("set"), "car", 1, 0);

    struct dataset_index *dataset = dataset_scan(scratch("set").text, &defaults, &err);
    struct pack pack = {dataset->classes};
    MUST(pack_load(&pack, dataset, whole_split(dataset, SPLIT_TEST), picture_form(SIDE).shape,
                   &err) &&
         pack_load(&pack, dataset, whole_split(dataset, SPLIT_TRAIN), picture_form(SIDE).shape,
                   &err) &&
         pack_write(scratch("pack.tar").text, &pack, &err));
    check_set(scratch("pack.tar"), "car", 1, 0);

    write_cifar(scratch("set/bin/test_batch.bin"), "74");
    MUST_FAIL(
        pack_load(&pack, dataset, whole_split(dataset, SPLIT_TEST), picture_form(SIDE).shape, &err),
        "test_batch.bin: it has changed");
    MUST_FAIL(dataset_scan(scratch("set").text, &defaults, &err), "the label 7");
    write_file(scratch("set/bin/test_batch.bin"), "short", 5);
    MUST_FAIL(dataset_scan(scratch("set").text, &defaults, &err), "test_batch.bin: truncated");
    pack_release(&pack);
    dataset_destroy(dataset);
}
END_TEST

START_TEST(idx_files_are_read_zipped_or_not)
{
    const uint8_t idx[] = {0, 0, 8, 3, 0, 0, 0, 3, 0, 0, 0, 1, 0, 0, 0, 2, 10, 10, 20, 20, 30, 30};
    gzFile zipped = gzopen(scratch("set/train-images-idx3-ubyte.gz").text, "wb");
    ck_assert(gzwrite(zipped, idx, sizeof idx) > 0 && gzclose(zipped) == Z_OK);
    write_file(scratch("set/t10k-images.idx3-ubyte"),
               (uint8_t[]){0, 0, 8, 3, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 1, 40}, 17);
    write_file(scratch("set/t10k-labels.idx1-ubyte"), (uint8_t[]){0, 0, 8, 1, 0, 0, 0, 1, 0}, 9);
    MUST_FAIL(dataset_scan(scratch("set").text, &defaults, &err),
              "3 training examples but 0 labels");
    write_file(scratch("set/train-labels-idx1-ubyte"), (uint8_t[]){0, 0, 8, 1, 0, 0, 0, 3, 0, 1, 1},
               11);
    const uint32_t checksum = check_set(scratch("set"), "1", 0, 0);
    write_file(scratch("set/train-images-idx3-ubyte"), idx, sizeof idx);
    ck_assert_uint_eq(check_set(scratch("set"), "1", 0, 0), checksum);
}
END_TEST

START_TEST(a_truncated_image_is_named_wherever_it_is_cut)
{
    const struct path path = scratch("set/train/cat_1.jpg");
    if (_i == 0)
        write_noisy_jpeg(path);
    else
        write_png(path, 1, SIDE);
    struct bytes file = read_file(path);
    for (size_t size = 0; size < file.size; size += 1 + file.size / 50) {
        write_file(path, file.data, size);
        MUST_FAIL(dataset_scan(scratch("set").text, &defaults, &err), "train/cat_1.jpg: ");
        ck_assert(strstr(err.message, "truncated"));
    }
    free(file.data);
}
END_TEST

enum { IMAGES = 2000, CLASSES = 10 };

static void check_shares(const struct partition_options *options, const struct partitions *parts,
                         const uint32_t *labels)
{
    const size_t shared = IMAGES - parts->starts[0];
    for (size_t worker = 0; worker < options->workers; worker++) {
        unsigned classes = 0;
        for (size_t at = parts->starts[worker]; at < parts->starts[worker + 1]; at++)
            classes |= 1U << labels[parts->indices[at]];
        const double size = (double)partition_size(parts, worker),
                     workers = (double)options->workers;
        if (options->kind == PARTITION_IID)
            ck_assert_double_eq_tol(size, (double)shared / workers, 1);
        if (options->kind == PARTITION_SIZES)
            ck_assert_double_eq_tol(
                size, (double)(shared * (worker + 1)) * 2 / (workers * (workers + 1)), 1.001);
        if (options->kind == PARTITION_DIRICHLET)
            ck_assert(size >= 10 && __builtin_popcount(classes) < CLASSES);
        if (options->kind == PARTITION_CLASSES)
            ck_assert(__builtin_popcount(classes) == 3 && classes >> worker % CLASSES & 1);
    }
}

START_TEST(partitions_are_disjoint_cover_the_set_and_keep_their_rule)
{
    struct random random = {(uint64_t)_i};
    const double sizes[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13};
    const struct partition_options options = {
        _i % 4, 4 + random_below(&random, 10), (uint64_t)_i, 0.05 * (_i % 3), 0.1, 3, sizes};
    uint32_t labels[IMAGES];
    bool seen[IMAGES] = {0};
    struct partitions parts;
    for (size_t i = 0; i < IMAGES; i++)
        labels[i] = (uint32_t)random_below(&random, CLASSES);
    MUST(partitions_create(&parts, &options, labels, IMAGES, CLASSES, &err));
    ck_assert(parts.starts[0] == (size_t)(100 * (_i % 3)) &&
              parts.starts[options.workers] == IMAGES);
    for (size_t i = 0; i < IMAGES; i++)
        seen[parts.indices[i]] = true;
    ck_assert(!memchr(seen, 0, sizeof seen));
    check_shares(&options, &parts, labels);
    partitions_release(&parts);
}
END_TEST

START_TEST(a_group_is_never_divided)
{
    struct random random = {(uint64_t)_i};
    uint32_t labels[IMAGES], groups[IMAGES];
    for (size_t i = 0; i < IMAGES; i++) {
        groups[i] = (uint32_t)random_below(&random, IMAGES / 5);
        labels[i] = groups[i] % CLASSES;
    }
    const struct partition_options options = {_i % 4, 4, (uint64_t)_i,           0.1,
                                              0.5,    3, (double[]){1, 2, 3, 4}, groups};
    struct partitions parts;
    MUST(partitions_create(&parts, &options, labels, IMAGES, CLASSES, &err));
    ck_assert(parts.starts[0] >= 190 && parts.starts[0] <= 210 && parts.starts[4] == IMAGES);
    size_t homes[IMAGES] = {0};
    bool seen[IMAGES] = {0};
    for (size_t at = 0, home = 1; at < IMAGES; at++) {
        home += at == parts.starts[home - 1];
        size_t *known = &homes[groups[parts.indices[at]]];
        ck_assert(*known == 0 || *known == home);
        *known = home;
        seen[parts.indices[at]] = true;
    }
    ck_assert(!memchr(seen, 0, sizeof seen));
    for (size_t i = 0; i < 4 && (options.kind == PARTITION_IID || options.kind == PARTITION_SIZES);
         i++)
        ck_assert_double_eq_tol((double)partition_size(&parts, i),
                                options.kind == PARTITION_IID ? 450 : 180.0 * (double)(i + 1), 20);
    partitions_release(&parts);
}
END_TEST

static size_t count_held_classes(const struct partitions *parts, const uint32_t *labels,
                                 size_t worker)
{
    unsigned classes = 0;
    for (size_t at = parts->starts[worker]; at < parts->starts[worker + 1]; at++)
        classes |= 1U << labels[parts->indices[at]];
    return (size_t)__builtin_popcount(classes);
}

START_TEST(shards_and_mixes_are_of_equal_size_and_as_skewed_as_asked)
{
    enum { WORKERS = 50, SEEDS = 30 };
    static const struct {
        int64_t kind;
        double alpha, least, most; /* The mean count of a worker's classes. */
    } cases[] = {{PARTITION_SHARDS, 0, 1.7, 2},
                 {PARTITION_DIRICHLET_MIX, 1e-300, 1, 1.2},
                 {PARTITION_DIRICHLET_MIX, 1, 3.23, 3.43}, /* The same draws in NumPy give 3.33. */
                 {PARTITION_DIRICHLET_MIX, 1e4, 9, 10}};
    uint32_t labels[IMAGES];
    for (size_t i = 0; i < IMAGES; i++)
        labels[i] = i % CLASSES;
    struct partition_options options = {cases[_i].kind, WORKERS, 1, 0, cases[_i].alpha, 2};
    struct partitions parts;
    double mean = 0;
    for (; options.seed <= SEEDS; options.seed++) {
        MUST(partitions_create(&parts, &options, labels, IMAGES, CLASSES, &err));
        for (size_t i = 0; i < WORKERS; i++) {
            ck_assert_uint_eq(partition_size(&parts, i), IMAGES / WORKERS);
            mean += (double)count_held_classes(&parts, labels, i) / (WORKERS * SEEDS);
        }
        partitions_release(&parts);
    }
    ck_assert_msg(mean >= cases[_i].least && mean <= cases[_i].most, "%g", mean);
    options.task = TASK_REGRESSION;
    MUST_FAIL(partitions_create(&parts, &options, labels, IMAGES, CLASSES, &err),
              "task: regression");
}
END_TEST

START_TEST(counts_are_exact_and_an_empty_partition_is_refused)
{
    static const uint32_t labels[IMAGES];
    struct partitions parts;
    MUST(partitions_create(
        &parts, &(struct partition_options){PARTITION_SIZES, 2, .sizes = (double[]){70, 500}},
        labels, IMAGES, 1, &err));
    ck_assert(partition_size(&parts, 0) == 70 && partition_size(&parts, 1) == 500);
    partitions_release(&parts);
    MUST_FAIL(partitions_create(&parts, &(struct partition_options){PARTITION_IID, 5}, labels, 4, 1,
                                &err),
              "would get none");
    partitions_release(&parts);
}
END_TEST

/* The first `count` of a set that grows, with one rare class. The arrays outlive it. */
static struct dataset_index growing_set(size_t count, size_t group_size, uint64_t seed)
{
    static uint32_t labels[IMAGES];
    static uint64_t identities[IMAGES];
    struct random random = {seed};
    struct dataset_index set = {.classes = json_pack("[ssss]", "a", "b", "c", "rare"),
                                .counts = {count, count},
                                .labels = {labels, labels},
                                .identities = {identities, identities},
                                .holdout = {HOLD_OUT_IMAGES}};
    for (size_t i = 0; i < count; i++) {
        labels[i] = i % 97 == 0 ? 3 : (uint32_t)random_below(&random, 3);
        identities[i] = i / group_size;
    }
    return set;
}

static void release_growing_set(struct dataset_index *set)
{
    json_decref(set->classes);
    json_decref(set->holdout.exceptions);
    free(set->holdout.marks);
}

START_TEST(validation_has_every_class_and_stands_as_the_set_grows)
{
    const size_t group_size = _i % 2 ? 5 : 1, before = 200 + 10 * (size_t)_i;
    const struct config config = {
        .seed = _i, .num_partitions = 3, .validation_fraction = _i % 3 ? 0.05 : 0.9};
    struct dataset_index small = growing_set(before, group_size, (uint64_t)_i),
                         large = growing_set(IMAGES, group_size, (uint64_t)_i),
                         branch = growing_set(IMAGES, group_size, (uint64_t)_i);
    MUST(holdout_draw(&small, &config, &err) && holdout_draw(&large, &config, &err));
    branch.holdout.exceptions = json_incref(small.holdout.exceptions);
    MUST(holdout_draw(&branch, &config, &err));
    size_t counts[4][2] = {0}, moved = 0, held = 0;
    for (size_t i = 0; i < before; i++) {
        counts[small.labels[SPLIT_TRAIN][i]][small.holdout.marks[i]]++;
        moved += small.holdout.marks[i] != large.holdout.marks[i];
        ck_assert(small.holdout.marks[i] == small.holdout.marks[i - i % group_size]);
        ck_assert(small.holdout.marks[i] == branch.holdout.marks[i]);
    }
    for (size_t label = 0; label < 4; label++)
        ck_assert(counts[label][false] > 0 && counts[label][true] > 0);
    ck_assert_uint_le(moved, 4 * group_size);
    for (size_t i = 0; i < IMAGES; i++)
        held += large.holdout.marks[i];
    ck_assert_double_eq_tol((double)held / IMAGES, config.validation_fraction, 0.05);
    release_growing_set(&small);
    release_growing_set(&large);
    release_growing_set(&branch);
}
END_TEST

START_TEST(each_test_image_goes_to_one_site_and_follows_its_mix)
{
    const size_t group_size = _i % 2 ? 5 : 1;
    struct dataset_index set = growing_set(IMAGES, group_size, (uint64_t)_i);
    const struct partition_options options = {PARTITION_CLASSES, 4, (uint64_t)_i,
                                              .classes_each = 2};
    struct partitions training, shares;
    MUST(partitions_create(&training, &options, set.labels[SPLIT_TRAIN], IMAGES, 4, &err) &&
         share_out_split(&shares, &set, SPLIT_TEST, &training, 4, &err));
    ck_assert(shares.starts[0] == 0 && shares.starts[4] == IMAGES);
    size_t homes[IMAGES] = {0};
    for (size_t site = 0; site < 4; site++) {
        unsigned classes = 0;
        for (size_t at = shares.starts[site]; at < shares.starts[site + 1]; at++) {
            ck_assert(homes[shares.indices[at]] == 0);
            homes[shares.indices[at]] = site + 1;
            classes |= 1U << set.labels[SPLIT_TEST][shares.indices[at]];
        }
        ck_assert(group_size > 1 || (__builtin_popcount(classes) == 2 &&
                                     labs((long)partition_size(&shares, site) -
                                          (long)partition_size(&training, site)) <= 2));
    }
    for (size_t i = 0; i < IMAGES; i++)
        ck_assert(homes[i] == homes[i - i % group_size]);
    partitions_release(&training);
    partitions_release(&shares);
    release_growing_set(&set);
}
END_TEST

/* Else someone with many examples would be drawn more often than the accountant is told. */
START_TEST(each_person_is_drawn_whole_by_just_one_index)
{
    uint64_t whose[] = {7, 3, 7, 9, 3, 7, 7, 1};
    struct people people;
    size_t draws[COUNT_OF(whose)] = {0};
    ck_assert(people_list(&people, &(struct images){COUNT_OF(whose), .people = whose}, &err));
    for (uint32_t index = 0; index < COUNT_OF(whose); index++) {
        const size_t count = people_draw(&people, &index, 1);
        size_t owned = 0;
        for (size_t i = 0; count > 0 && i < COUNT_OF(whose); i++)
            owned += whose[i] == whose[people.drawn[0]];
        ck_assert_uint_eq(count, owned);
        for (size_t i = 0; i < count; i++)
            draws[people.drawn[i]] += whose[people.drawn[i]] == whose[people.drawn[0]];
    }
    for (size_t i = 0; i < COUNT_OF(whose); i++)
        ck_assert_uint_eq(draws[i], 1);
    people_release(&people);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, each_person_is_drawn_whole_by_just_one_index);
    tcase_add_loop_test(tests, image_folders_and_their_archives_read_alike, 0, COUNT_OF(layouts));
    tcase_add_test(tests, an_accent_is_the_same_however_it_is_spelt);
    tcase_add_test(tests, cifar_batches_are_read_and_can_be_packed);
    tcase_add_test(tests, idx_files_are_read_zipped_or_not);
    tcase_add_loop_test(tests, a_truncated_image_is_named_wherever_it_is_cut, 0, 2);
    tcase_add_loop_test(tests, a_group_is_never_divided, 0, 24);
    tcase_add_loop_test(tests, partitions_are_disjoint_cover_the_set_and_keep_their_rule, 0, 48);
    tcase_add_loop_test(tests, validation_has_every_class_and_stands_as_the_set_grows, 0, 24);
    tcase_add_loop_test(tests, each_test_image_goes_to_one_site_and_follows_its_mix, 0, 6);
    tcase_add_loop_test(tests, shards_and_mixes_are_of_equal_size_and_as_skewed_as_asked, 0, 4);
    tcase_add_test(tests, counts_are_exact_and_an_empty_partition_is_refused);
}
