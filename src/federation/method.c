#include "federation/method.h"

#include <stdlib.h>

#include "run/sampling.h"

#define STATE_PREFIX "state."

/* `tensors` may be NULL. */
static bool show(struct checkpoint *question, const char *prefix, const struct checkpoint *tensors,
                 struct error *err)
{
    for (size_t i = 0; tensors && i < tensors->count; i++)
        if (!view_add(question, prefix, &tensors->tensors[i], err))
            return false;
    return true;
}

static struct checkpoint *begin_question(const char *kind, int64_t round,
                                         const struct checkpoint *parent,
                                         const struct checkpoint *state, struct error *err)
{
    struct checkpoint *question = checkpoint_create(err);
    return checkpoint_keep_if(
        question, question && checkpoint_set_text(question, "asks", kind, err) &&
                      checkpoint_set_number(question, "round", (double)round, err) &&
                      show(question, "parent.", parent, err) && show(question, "", state, err));
}

/* Takes over the question, which may be NULL. */
static struct checkpoint *put(struct asker asker, struct checkpoint *question, struct error *err)
{
    struct checkpoint *answer =
        question && checkpoint_sort(question, err) ? asker.ask(asker.context, question, err) : NULL;
    checkpoint_destroy(question);
    return answer;
}

static bool take_state(const struct checkpoint *answer, struct checkpoint **state,
                       struct error *err)
{
    struct checkpoint *view = checkpoint_create(err);
    bool taken = view != NULL;
    for (size_t i = 0; taken && i < answer->count; i++)
        taken = !starts_with(answer->tensors[i].name, STATE_PREFIX) ||
                view_add(view, "", &answer->tensors[i], err);
    checkpoint_destroy(*state);
    *state = taken ? checkpoint_like(view, err) : NULL;
    taken = *state && checkpoint_copy(*state, view, err);
    checkpoint_destroy(view);
    return taken;
}

static bool take_figures(const struct checkpoint *answer, struct checkpoint *model,
                         struct error *err)
{
    json_t *figures = NULL, *earlier = NULL;
    const bool taken =
        checkpoint_get_json(answer, "figures", &figures, err) &&
        checkpoint_get_json(model, ROUND_FIGURES_KEY, &earlier, err) &&
        (json_object_size(figures) == 0 ||
         ((!earlier || json_merge(figures, earlier, KEEP_EXISTING) || fail_memory(err)) &&
          checkpoint_set_json(model, ROUND_FIGURES_KEY, figures, err)));
    json_decref(figures);
    json_decref(earlier);
    return taken;
}

static bool take_model(const struct checkpoint *answer, const struct checkpoint *model,
                       struct error *err)
{
    for (size_t index = 0; index < model->count; index++) {
        const struct tensor *to = &model->tensors[index];
        const struct tensor *from = checkpoint_find_prefixed(answer, "model.", to->name);
        if (!from || from->dtype != to->dtype || !tensor_same_shape(from, to))
            return fail(err, "the method's aggregate gave no %s of %s", to->name,
                        tensor_describe(to).text);
        if (!tensor_copy(to, from, err))
            return false;
    }
    if (checkpoint_check_finite(model, err))
        return true;
    err->kind = ERROR_FAILED;
    return fail_within(err, "what the method's aggregate gave is not published");
}

static bool show_updates(struct checkpoint *question, json_t *members,
                         const struct reduction *reduction, struct error *err)
{
    bool shown = checkpoint_set_json(question, "updates", members, err);
    for (size_t i = 0; shown && i < reduction->count; i++)
        shown = show(
            question,
            name_of("update.%" PRId64 ".", json_integer_at(json_array_get(members, i), "worker"))
                .text,
            reduction->terms[i].parts[MODEL], err);
    return shown;
}

bool method_aggregate(struct asker asker, struct chain *chain, const struct intake *intake,
                      const struct reduction *reduction, struct error *err)
{
    const struct config *config = chain->run->config;
    /* No noise covers the size of a secret draw, so the expected one stands in. */
    const double count = config->privacy == PRIVACY_CENTRAL
                             ? config->client_fraction * (double)config->num_partitions
                             : (double)json_array_size(intake->members);
    struct checkpoint *question = begin_question("aggregate", chain->run->round, reduction->parent,
                                                 chain->current.method_state, err);
    const bool is_whole =
        question && checkpoint_set_number(question, "count", count, err) &&
        show(question, "mean.", reduction->result, err) &&
        show(question, "", intake->counts, err) &&
        (!config->method.needs_updates || show_updates(question, intake->members, reduction, err));
    struct checkpoint *answer = put(asker, checkpoint_keep_if(question, is_whole), err);
    const bool done = answer && take_model(answer, reduction->result, err) &&
                      take_state(answer, &chain->spare.method_state, err) &&
                      take_figures(answer, chain->spare.model, err);
    checkpoint_destroy(answer);
    return done;
}

bool method_select(struct asker asker, int64_t round, const struct checkpoint *state,
                   struct global_model *next, struct error *err)
{
    struct checkpoint *answer =
        put(asker, begin_question("select", round, next->model, state, err), err);
    const bool done =
        answer && take_state(answer, &next->method_state, err) &&
        take_figures(answer, next->model, err) &&
        checkpoint_set_text(next->model, SELECTED_KEY, checkpoint_text(answer, SELECTED_KEY), err);
    checkpoint_destroy(answer);
    return done;
}

char *method_test(struct asker asker, const struct checkpoint *model, struct error *err)
{
    struct checkpoint *answer = put(asker, begin_question("test", 0, model, NULL, err), err);
    char *figures = answer ? duplicate(checkpoint_text(answer, "figures"), err) : NULL;
    checkpoint_destroy(answer);
    return figures;
}
