/* The server's side of a method of the user's own. Whoever closes a round puts questions to it. */
#pragma once

#include "federation/chain.h"
#include "federation/intake.h"

/* A question has its kind under "asks" in its metadata, and says what each tensor is by a prefix:
 *
 *     asks       is given                                    answers
 *     aggregate  parent. mean. sent. state. update.<id>.     model. state. and "figures"
 *     select     parent. state.                              state. "selected" and "figures"
 *     test       parent.                                     "figures"
 *
 * Both are sorted. The answer is to be destroyed before the next question. */
struct asker {
    struct checkpoint *(*ask)(void *context, struct checkpoint *question, struct error *err);
    void *context;
};

/* In a global model's metadata: what the method has logged, and in a simulation the means of the
 * clients' figures, under "training". */
#define ROUND_FIGURES_KEY "round_figures"

/* Rewrites the reduction's result, which is the chain's spare model, and gives that its state. */
bool method_aggregate(struct asker asker, struct chain *chain, const struct intake *intake,
                      const struct reduction *reduction, struct error *err);

/* Notes in a model who is to train it in that round, and gives it what becomes of `state`. */
bool method_select(struct asker asker, int64_t round, const struct checkpoint *state,
                   struct global_model *next, struct error *err);

/* Gives the figures as text, to be released with free(). */
char *method_test(struct asker asker, const struct checkpoint *model, struct error *err);
