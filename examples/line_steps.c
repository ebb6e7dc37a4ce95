/* Fits a line as line_fit.c does, but step by step, so that any scheme can be chosen.
 *
 *     cc line_steps.c $(pkg-config --cflags --libs fedavg) -o line_steps
 *     printf 'shared_dir: output\nnum_partitions: 2\nexchange: gradients\n' >config.yml
 *     ./line_steps 0 & ./line_steps 1
 */
#include <fedavg/fedavg.h>
#include <stdio.h>
#include <stdlib.h>

enum { POINTS = 100 };
static const double rate = 0.3;

struct site {
    double start; /* Of its stretch of the line. */
    double line[2], gradient[2], anchor[2];
};

static void find_gradient(struct site *site, const struct fedavg_step *step)
{
    const double x = site->start + (double)step->index / POINTS,
                 miss = site->line[0] * x + site->line[1] - (3 * x + 1), slopes[2] = {x, 1};
    for (int i = 0; i < 2; i++) {
        if (step->begins_round)
            site->anchor[i] = site->line[i];
        site->gradient[i] =
            miss * slopes[i] + step->proximal_mu * (site->line[i] - site->anchor[i]);
    }
}

static void descend(struct site *site, const struct fedavg_step *step)
{
    const float *offset = step->offsets.count > 0 ? step->offsets.items[0].data : NULL;
    for (int i = 0; i < 2; i++)
        site->line[i] -= rate * (site->gradient[i] + (offset ? offset[i] : 0));
}

static bool train_epoch(struct site *site, struct fedavg_run *run, struct fedavg_error *error)
{
    if (!fedavg_begin_epoch(run, POINTS, POINTS, error))
        return false;
    for (struct fedavg_step step; fedavg_next_step(run, &step);) {
        find_gradient(site, &step);
        if (!fedavg_after_gradients(run, error))
            return false;
        descend(site, &step);
        if (!fedavg_after_step(run, rate, error))
            return false;
    }
    return fedavg_end_epoch(run, error);
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fputs("usage: line_steps ID\n", stderr);
        return FEDAVG_USAGE;
    }
    struct site site = {.start = strtod(argv[1], NULL) - 1};
    const struct fedavg_tensor tensor = {"line", "F64", 1, (size_t[]){2}, site.line};
    const struct fedavg_trainer trainer = {.model = {&tensor, 1},
                                           .gradients = (void *[]){site.gradient}};
    const struct fedavg_options options = {.config_path = "config.yml", .id = argv[1]};
    struct fedavg_error error;
    int64_t epoch = 0;

    struct fedavg_run *run = fedavg_enter(&options, &trainer, &error);
    bool going = run != NULL;
    while (going && (going = fedavg_next_epoch(run, &epoch, &error)) && epoch >= 0)
        going = train_epoch(&site, run, &error);
    fedavg_leave(run);
    if (!going) {
        fprintf(stderr, "line_steps: %s\n", error.message);
        return error.status;
    }
    printf("y = %.2f x + %.2f\n", site.line[0], site.line[1]);
    return EXIT_SUCCESS;
}
