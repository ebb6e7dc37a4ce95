#include "support.h"
#include "train/batch.h"
#include "worker/choices.h"
#include "worker/identity.h"
#include "worker/timetable.h"

START_TEST(rounds_end_at_multiples_of_local_steps_and_at_epochs)
{
    const struct timetable timetable = {5, 1 + (size_t)_i % 7, 1, 1 + (size_t)_i / 7};
    size_t round = 0;
    for (size_t step = 1; step <= timetable.epochs * timetable.steps_per_epoch; step++) {
        const bool epoch_ends = step % timetable.steps_per_epoch == 0;
        if (!epoch_ends && step % timetable.local_steps != 0)
            continue;
        ck_assert_uint_eq(timetable_epoch_ended(&timetable, round),
                          epoch_ends ? step / timetable.steps_per_epoch : 0);
        ck_assert_uint_eq(timetable_start(&timetable, ++round), step);
    }
    ck_assert_uint_eq(timetable_rounds(&timetable), round);
}
END_TEST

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

START_TEST(clients_are_drawn_fairly_and_in_the_right_number)
{
    const struct config config = {.num_partitions = 10, .client_fraction = 0.3};
    double drawn[10] = {0};
    for (int64_t round = 0; round < 2000; round++) {
        bool takes_part[10];
        int count = 0;
        draw_clients(&config, round, takes_part);
        for (size_t id = 0; id < 10; id++) {
            count += takes_part[id];
            drawn[id] += takes_part[id] / 2000.0;
        }
        ck_assert_int_eq(count, 3);
    }
    for (size_t id = 0; id < 10; id++)
        ck_assert_double_eq_tol(drawn[id], 0.3, 0.04);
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
    tcase_add_loop_test(tests, rounds_end_at_multiples_of_local_steps_and_at_epochs, 0, 7 * 9);
    tcase_add_test(tests, the_id_comes_from_the_first_source_that_has_one);
    tcase_add_test(tests, clients_are_drawn_fairly_and_in_the_right_number);
    tcase_add_test(tests, augmentation_reflects_shifts_and_mirrors);
}
