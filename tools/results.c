#include "results.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/json.h"

static void print_one(const json_t *metrics)
{
    if (json_object_get(metrics, "worker"))
        printf("Worker %" PRId64 " alone: ", json_integer_at(metrics, "worker"));
    if (json_integer_at(metrics, "pictures") == 0)
        puts("Finished, with no test score: the data set has no test pictures.");
    else
        printf("Test accuracy %.2f%%, loss %s, F1 %.4f, on %" PRId64 " pictures\n",
               100 * json_number_at(metrics, "accuracy"), json_figure(metrics, "loss", 1, 4).text,
               json_number_at(metrics, "f1"), json_integer_at(metrics, "pictures"));
}

void print_test_result(const json_t *metrics)
{
    if (json_is_object(metrics))
        print_one(metrics);
    for (size_t i = 0; i < json_array_size(metrics); i++)
        print_one(json_array_get(metrics, i));
}
