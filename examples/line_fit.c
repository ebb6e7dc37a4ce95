/* A worker written with libfedavg: sites that each see one stretch of a line fit it together.
 *
 *     cc line_fit.c $(pkg-config --cflags --libs fedavg) -o line_fit
 *     printf 'shared_dir: output\nnum_partitions: 2\nnum_epochs: 20\n' >config.yml
 *     ./line_fit 0 & ./line_fit 1
 */
#include <fedavg/fedavg.h>
#include <stdio.h>
#include <stdlib.h>

enum { POINTS = 100 };

static void train(double line[2], double start)
{
    for (int i = 0; i < POINTS; i++) {
        double x = start + (double)i / POINTS, miss = line[0] * x + line[1] - (3 * x + 1);
        line[0] -= 0.3 * miss * x;
        line[1] -= 0.3 * miss;
    }
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fputs("usage: line_fit ID\n", stderr);
        return FEDAVG_USAGE;
    }
    double line[2] = {0};
    const struct fedavg_tensor tensor = {"line", "F64", 1, (size_t[]){2}, line};
    const struct fedavg_tensors model = {&tensor, 1}, nothing = {NULL, 0};
    const struct fedavg_options options = {.config_path = "config.yml", .id = argv[1]};
    struct fedavg_error error;

    struct fedavg_run *run = fedavg_join(&options, model, &error);
    bool going = run != NULL;
    while (going && fedavg_round(run) >= 0) {
        train(line, strtod(argv[1], NULL) - 1);
        going = fedavg_exchange(run, model, POINTS, nothing, &error);
    }
    fedavg_leave(run);
    if (!going) {
        fprintf(stderr, "line_fit: %s\n", error.message);
        return error.status;
    }
    printf("y = %.2f x + %.2f\n", line[0], line[1]);
    return EXIT_SUCCESS;
}
