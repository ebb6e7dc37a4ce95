/* fedavg.simulate, as the engine's workers that it has started see it. It lends them every client's
 * examples, and answers the questions of method.h. */
#pragma once

#include "federation/method.h"
#include "worker/local_data.h"

struct simulator {
    json_t *description;
    struct config *config;
    uint8_t *arrays;
    size_t bytes;
    struct asker asker;
    bool tests; /* By a function, in place of test data. */
};

/* The text is a JSON object:
 *
 *     config, settings                         as for the library
 *     selects, aggregates, needs_updates, tests
 *     parent                                   its process
 *     classes                                  how many
 *     arrays                                   an open file, by its number
 *     question, answer                         two paths
 *
 * The file has the number of examples of each id and of the test, in 64 bits. Then come their
 * labels, their targets and their records, as in images.h, each with the test's first. A question
 * is announced by a line on standard output, and its answer by one on standard input.
 *
 * It must not move. Release whether it succeeds or not. */
bool simulator_open(struct simulator *self, const char *text, struct error *err);
void simulator_close(struct simulator *self);

static inline const uint64_t *simulator_sizes(const struct simulator *self)
{
    return (const void *)self->arrays;
}

/* In place of scanning and loading. The test data take the place of the validation data. */
bool simulator_lend(const struct simulator *self, struct local_data *data, struct error *err);
