#include "participant/identity.h"
#include "support.h"
#include "train/batch.h"
#include "train/loss.h"
#include "worker/class_mix.h"

#define ARRAY(task, count) "SLURM_ARRAY_TASK_ID=" #task " SLURM_ARRAY_TASK_COUNT=" #count " "
#define SRUN(rank, count) "SLURM_PROCID=" #rank " SLURM_STEP_NUM_TASKS=" #count " "
#define MPIRUN(rank, count) "OMPI_COMM_WORLD_RANK=" #rank " OMPI_COMM_WORLD_SIZE=" #count " "
#define TORCHRUN(rank, count, here) "RANK=" #rank " WORLD_SIZE=" #count " LOCAL_WORLD_SIZE=" #here

/* In a run of six workers. An id of -1 is a refusal, and then `words` are of its message. */
static const struct {
    const char *variables;
    int64_t id;
    const char *words, *piped;
} launches[] = {
    {"FEDAVG_ID=4 " ARRAY(1, 2) SRUN(2, 5), 4, "FEDAVG_ID"},
    {ARRAY(3, 6) "SLURM_PROCID=0 SLURM_NTASKS=4", 3, "SLURM_ARRAY_TASK_ID"},
    {ARRAY(3, 1) SRUN(0, 1), 3, "SLURM_ARRAY_TASK_ID"},
    {ARRAY(3, 6) SRUN(1, 2) MPIRUN(0, 1), 3, "SLURM_ARRAY_TASK_ID"},
    {MPIRUN(2, 6) "PMI_RANK=3 PMIX_RANK=4 SLURM_PROCID=1", 2, "OMPI_COMM_WORLD_RANK"},
    {"PMI_RANK=3 PMIX_RANK=4 SLURM_PROCID=1", 3, "PMI_RANK"},
    {"PMIX_RANK=4 SLURM_PROCID=1", 4, "PMIX_RANK"},
    {"SLURM_PROCID=1 JOB_COMPLETION_INDEX=5", 1, "SLURM_PROCID", "2"},
    {"JOB_COMPLETION_INDEX=5", 5, "JOB_COMPLETION_INDEX"},
    {"", 2, "standard input", "2"},

    {ARRAY(1, 2) SRUN(0, 3), 3, "SLURM_ARRAY_TASK_ID * 3 + SLURM_PROCID"},
    {ARRAY(2, 3) "SLURM_PROCID=0 " MPIRUN(1, 2), 5,
     "SLURM_ARRAY_TASK_ID * 2 + OMPI_COMM_WORLD_RANK"},
    {ARRAY(1, 2) "SLURM_PROCID=0 " TORCHRUN(2, 3, 3), 5, "SLURM_ARRAY_TASK_ID * 3 + RANK"},
    {ARRAY(17, 20) SRUN(4, 6), 4, "SLURM_PROCID"},
    {ARRAY(4, 6) SRUN(0, 2), 4, "SLURM_ARRAY_TASK_ID"},
    {ARRAY(4, 6) SRUN(1, 2), -1, "SLURM_ARRAY_TASK_ID is 4 and SLURM_PROCID is 1"},
    {ARRAY(4, 6) SRUN(1, 6), -1, "--id or FEDAVG_ID"},
    {ARRAY(1, 1) SRUN(0, 3), -1, "--id or FEDAVG_ID"},
    {ARRAY(1, 2) "SLURM_PROCID=1", -1, "--id or FEDAVG_ID"},
    {ARRAY(2, 2) SRUN(0, 3), -1, "SLURM_ARRAY_TASK_ID * 3 + SLURM_PROCID: '6' is not an id"},

    {"PBS_ARRAY_INDEX=0", 0, "PBS_ARRAY_INDEX"},
    {"PBS_ARRAYID=5", 5, "PBS_ARRAYID"},
    {"LSB_JOBINDEX=6", 5, "LSB_JOBINDEX - 1"},
    {"SGE_TASK_ID=1", 0, "SGE_TASK_ID - 1"},
    {"SGE_TASK_ID=7", -1, "SGE_TASK_ID - 1: '6' is not an id"},
    {"LSB_JOBINDEX=0 SGE_TASK_ID=undefined RANK=1", -1, "no id was given"},
    {"PBS_ARRAY_INDEX=3", 2, "standard input", "2"},
    {"LSB_JOBINDEX=3 " MPIRUN(0, 6), 0, "OMPI_COMM_WORLD_RANK"},
    {"LSB_JOBINDEX=3 PMIX_RANK=0", 0, "PMIX_RANK"},
    {"LSB_JOBINDEX=3 " MPIRUN(0, 1), 2, "LSB_JOBINDEX - 1"},
    {"PBS_ARRAYID=1 " MPIRUN(0, 3), -1, "PBS_ARRAYID is 1 and OMPI_COMM_WORLD_RANK is 0"},

    {TORCHRUN(4, 6, 6), 4, "RANK"},
    {TORCHRUN(4, 6, 1), 4, "RANK"},
    {"SLURM_PROCID=0 " TORCHRUN(4, 6, 6), 4, "RANK"},
    {SRUN(1, 2) TORCHRUN(0, 6, 3), 0, "RANK"},
    {SRUN(1, 6) TORCHRUN(4, 6, 1), 1, "SLURM_PROCID"},
    {"JOB_COMPLETION_INDEX=5 " TORCHRUN(0, 4, 4), 5, "JOB_COMPLETION_INDEX"},
    {SRUN(1, 2) TORCHRUN(1, 3, 3), -1, "SLURM_PROCID is 1 and RANK is 1"},
};

START_TEST(the_id_comes_from_what_started_the_worker)
{
    static char variables[256];
    const char *piped = launches[_i].piped ? launches[_i].piped : "";
    write_file(scratch("input"), piped, strlen(piped));
    ck_assert(freopen(scratch("input").text, "r", stdin));
    clearenv();
    snprintf(variables, sizeof variables, "%s", launches[_i].variables);
    for (char *setting = strtok(variables, " "); setting; setting = strtok(NULL, " "))
        putenv(setting);
    struct id_range ids;
    if (launches[_i].id < 0) {
        MUST_FAIL(identity_find(&ids, NULL, 6, &err), launches[_i].words);
        return;
    }
    MUST(identity_find(&ids, NULL, 6, &err));
    ck_assert(ids.first == launches[_i].id && ids.last == ids.first);
    ck_assert_str_eq(ids.origin, launches[_i].words);
}
END_TEST

START_TEST(a_given_id_may_be_a_range)
{
    struct id_range ids;
    setenv("FEDAVG_ID", "6", 1);
    MUST(identity_find(&ids, " 2-8\r\n", 9, &err));
    ck_assert(ids.first == 2 && ids.last == 8);
    ck_assert_str_eq(ids.origin, "--id");
    MUST_FAIL(identity_find(&ids, NULL, 5, &err),
              "FEDAVG_ID: '6' is not an id; ids go from 0 to 4");
    MUST_FAIL(identity_find(&ids, "3-2", 5, &err), "--id: '3-2' is not an id");
    MUST_FAIL(identity_find(&ids, "-1", 5, &err), "not an id");
}
END_TEST

START_TEST(augmentation_reflects_shifts_and_mirrors)
{
    enum { SIDE = 4, AREA = SIDE * SIDE };
    /* The top row of an image whose pixels are their column, shifted by -1, 0 and 1. */
    static const char *const rows[] = {"1012", "0123", "1232", "2101", "3210", "2321"};
    uint8_t pixels[3 * AREA];
    float data[3 * AREA * 16];
    struct value input = {3, SIDE, SIDE, .data = data, .is_input = true};
    const struct normalization as_bytes = {{0}, {1 / 255.0, 1, 1}};
    struct random random = {1};
    unsigned seen = 0;
    for (size_t i = 0; i < sizeof pixels; i++)
        pixels[i] = i % SIDE;
    for (int trial = 0; trial < 100; trial++) {
        char row[SIDE + 1] = "";
        const struct batch batch = {
            &(struct images){1, picture_form(SIDE), pixels}, NULL, 1, {1, FLIP_AT_RANDOM, &random}};
        batch_fill(&input, &batch, &as_bytes, &(struct crop){0}, kernels_available(0));
        for (size_t column = 0; column < SIDE; column++)
            row[column] = (char)('0' + lroundf(data[value_index(&input, 0, 0, column)]));
        size_t which = 0;
        while (which < COUNT_OF(rows) && strcmp(rows[which], row) != 0)
            which++;
        seen |= 1U << which;
    }
    ck_assert_uint_eq(seen, (1U << COUNT_OF(rows)) - 1);
}
END_TEST

START_TEST(a_flip_by_parity_goes_by_the_image_not_its_place_in_the_batch)
{
    enum { SIDE = 2, BYTES = 3 * SIDE * SIDE, IMAGES = 4 };
    const uint32_t order[IMAGES] = {3, 1, 0, 2};
    const struct normalization as_bytes = {{0}, {1 / 255.0, 1, 1}};
    uint8_t pixels[IMAGES * BYTES];
    float data[BYTES * 16];
    struct value input = {3, SIDE, SIDE, .data = data, .is_input = true};
    for (size_t i = 0; i < sizeof pixels; i++)
        pixels[i] = i % SIDE;
    for (size_t parity = 0; parity < 2; parity++) {
        const struct batch batch = {&(struct images){IMAGES, picture_form(SIDE), pixels},
                                    order,
                                    IMAGES,
                                    {.flip = parity ? FLIP_ODD : FLIP_EVEN}};
        batch_fill(&input, &batch, &as_bytes, (struct crop[IMAGES]){{0}}, kernels_available(0));
        for (size_t i = 0; i < IMAGES; i++)
            ck_assert_int_eq(lroundf(data[value_index(&input, i, 0, 0)]), order[i] % 2 == parity);
    }
}
END_TEST

/* Each value of the input is its own class, so the two must stay equal. */
START_TEST(a_mask_moves_with_its_image)
{
    enum { EXAMPLES = 18 };
    const struct shape shapes[] = {{1, 5, 7}, {5, 1, 601}, {2, 3, 2}}, shape = shapes[_i / 2];
    const struct example_form form = {shape, _i % 2, TASK_SEGMENTATION};
    const size_t area = shape_positions(shape), size = shape_elements(shape);
    struct images images;
    MUST(images_reserve(&images, EXAMPLES, form, &err));
    for (size_t i = 0; i < EXAMPLES * size; i++) {
        uint8_t *record = images.pixels + i / size * example_bytes(form);
        const uint8_t label = (uint8_t)(i / size * 31 + i % area);
        record[input_bytes(form) + i % area] = label;
        if (form.floats)
            ((float *)record)[i % size] = label;
        else
            record[i % size] = label;
    }
    static float data[2 * BLOCK * 5 * 601], truth[EXAMPLES * 601];
    struct value input = {shape.channels,        shape.height, shape.width,
                          .plane = size * BLOCK, .data = data, .is_input = true};
    const struct normalization as_bytes = {{0}, {1 / 255.0, 1 / 255.0, 1 / 255.0}};
    const struct batch batch = {&images, NULL, EXAMPLES, {4, FLIP_AT_RANDOM, &(struct random){1}}};
    struct crop crops[EXAMPLES];
    batch_fill(&input, &batch, &as_bytes, crops, kernels_available(0));
    batch_truth(&batch, crops, truth);
    size_t moved = 0, unlike = 0;
    for (size_t i = 0; i < EXAMPLES * size; i++) {
        const long seen = lroundf(data[value_index(&input, i / size, 0, i % size)]);
        unlike +=
            lroundf(truth[i / size * area + i % area]) != (seen == IGNORED_PIXEL ? NO_CLASS : seen);
        moved += seen != fetched_mask(&images, NULL, i / size)[i % area];
    }
    ck_assert_uint_eq(unlike, 0);
    ck_assert_uint_gt(moved, EXAMPLES * size / 4);
    images_release(&images);
}
END_TEST

START_TEST(a_mirrored_mask_is_turned_back)
{
    float outputs[] = {0, 2, 4, 6};
    batch_average_mirrored(outputs, (float[]){20, 10, 40, 30}, (struct shape){1, 1, 2}, 2);
    ck_assert_mem_eq(outputs, ((float[]){5, 11, 17, 23}), sizeof outputs);
}
END_TEST

START_TEST(a_balanced_label_weighs_its_negatives_over_its_positives)
{
    float targets[] = {1, 0, 1, 0, 0, 1, 0, 0, 1, 0, 0, 1};
    const struct images images = {4, {.task = TASK_MULTILABEL, .targets = 3}, .targets = targets};
    const struct config config = {.class_weights = {.balanced = true}};
    struct dataset_index dataset = {.classes = json_pack("[sss]", "rare", "never", "always")};
    double *weights;
    MUST(class_weights_for(&(struct local_data){.config = &config, .dataset = &dataset}, &images,
                           &weights, &err));
    ck_assert_mem_eq(weights, ((double[]){3, 1, 1}), 3 * sizeof *weights);
    free(weights);
    json_decref(dataset.classes);
}
END_TEST

START_TEST(plain_floats_reach_the_input_whatever_their_number)
{
    enum { EXAMPLES = BLOCK + 3, LONGEST = 2 * BLOCK + 2 };
    static _Alignas(64) float data[2 * BLOCK * LONGEST];
    const size_t size = BLOCK - 1 + (size_t)_i;
    struct images images;
    MUST(images_reserve(&images, EXAMPLES,
                        (struct example_form){.shape = {1, 1, size}, .floats = true}, &err));
    for (size_t i = 0; i < EXAMPLES * size; i++)
        ((float *)(void *)images.pixels)[i] = (float)(i + 1);
    struct value input = {1, 1, size, .plane = size * BLOCK, .data = data, .is_input = true};
    batch_fill(&input, &(struct batch){&images, NULL, EXAMPLES}, &(struct normalization){0},
               (struct crop[EXAMPLES]){{0}}, kernels_available(0));
    for (size_t i = 0; i < EXAMPLES * size; i++)
        ck_assert_float_eq(data[value_index(&input, i / size, 0, i % size)], (float)(i + 1));
    images_release(&images);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, the_id_comes_from_what_started_the_worker, 0, COUNT_OF(launches));
    tcase_add_test(tests, a_given_id_may_be_a_range);
    tcase_add_test(tests, augmentation_reflects_shifts_and_mirrors);
    tcase_add_loop_test(tests, a_mask_moves_with_its_image, 0, 6);
    tcase_add_test(tests, a_mirrored_mask_is_turned_back);
    tcase_add_test(tests, a_balanced_label_weighs_its_negatives_over_its_positives);
    tcase_add_test(tests, a_flip_by_parity_goes_by_the_image_not_its_place_in_the_batch);
    tcase_add_loop_test(tests, plain_floats_reach_the_input_whatever_their_number, 0, BLOCK + 4);
}
