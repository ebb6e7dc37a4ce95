#include "participant/identity.h"
#include "support.h"
#include "train/batch.h"

START_TEST(the_id_comes_from_the_first_source_that_has_one)
{
    static const char *const lowest_first[] = {
        "JOB_COMPLETION_INDEX", "SLURM_PROCID",        "PMIX_RANK", "PMI_RANK",
        "OMPI_COMM_WORLD_RANK", "SLURM_ARRAY_TASK_ID", "FEDAVG_ID"};
    struct id_range ids;
    clearenv();
    for (int i = 0; i < (int)COUNT_OF(lowest_first); i++) {
        setenv(lowest_first[i], (char[]){(char)('0' + i), 0}, 1);
        MUST(identity_find(&ids, NULL, 9, &err));
        ck_assert(ids.first == i && ids.last == i);
    }
    MUST(identity_find(&ids, " 2-8\r\n", 9, &err));
    ck_assert(ids.first == 2 && ids.last == 8);
    MUST_FAIL(identity_find(&ids, NULL, 5, &err),
              "FEDAVG_ID: '6' is not an id; ids go from 0 to 4");
    MUST_FAIL(identity_find(&ids, "3-2", 5, &err), "not an id");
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
        batch_fill(&input, &(struct images){1, SIDE, pixels}, NULL, 1, &as_bytes,
                   (struct augmentation){1, true, &random});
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

void add_tests(TCase *tests)
{
    tcase_add_test(tests, the_id_comes_from_the_first_source_that_has_one);
    tcase_add_test(tests, augmentation_reflects_shifts_and_mirrors);
}
