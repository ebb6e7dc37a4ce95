#include "sim/reference.h"

#include "participant/internal.h"
#include "privacy/noise.h"
#include "support.h"

#define EACH(i) for (size_t(i) = 0; (i) < WEIGHTS; (i)++)

enum { BLOCK = 256, MAX_UPDATES = 3 * MAX_PROCESSES };

struct known_model {
    struct known_model *next;
    char checksum[9];
    const struct known_model *parent;
    bool is_unsure; /* We could not tell which of an id's tries went into it, or into a forebear. */
    double weights[WEIGHTS], first[WEIGHTS], second[WEIGHTS], unsent[WEIGHTS];
    double control[WEIGHTS], own_controls[MAX_PROCESSES][WEIGHTS];
    double control_error; /* What quantization may have rounded the other way. */
};

/* One try at a round, as a receiver should see it. */
struct attempt {
    struct attempt *next;
    const struct known_model *base;
    int64_t id;
    double weight, steps, step_size, control_step_size;
    double model[WEIGHTS], control_change[WEIGHTS];
};

void reference_release(struct reference *self)
{
    for (struct known_model *next; self->models; self->models = next) {
        next = self->models->next;
        free(self->models);
    }
    for (struct attempt *next; self->attempts; self->attempts = next) {
        next = self->attempts->next;
        free(self->attempts);
    }
}

static const struct known_model *find_model(const struct reference *self, const char *checksum)
{
    const struct known_model *model = self->models;
    while (model && strcmp(model->checksum, checksum) != 0)
        model = model->next;
    return model;
}

const double *reference_model(const struct reference *self, const char *checksum)
{
    const struct known_model *model = find_model(self, checksum);
    return model ? model->weights : NULL;
}

static double largest_of(const double *values)
{
    double largest = 0;
    EACH(i) largest = fmax(largest, fabs(values[i]));
    return largest;
}

static int ascending(const void *first, const void *second)
{
    return (*(const double *)first > *(const double *)second) -
           (*(const double *)first < *(const double *)second);
}

/* The least magnitude among the entries of so many updates, and how many those are. */
static double threshold_of(const struct reference *self, const double *values, size_t updates,
                           size_t *entries)
{
    double sizes[WEIGHTS];
    *entries = (size_t)ceil(self->config->topk_fraction * (double)updates * WEIGHTS);
    if (self->plan->choices[COMPRESSION] == INT8 || 2 * *entries >= WEIGHTS)
        *entries = WEIGHTS;
    EACH(i) sizes[i] = fabs(values[i]);
    qsort(sizes, WEIGHTS, sizeof *sizes, ascending);
    return sizes[WEIGHTS - *entries];
}

/* Leaves what arrives of the values, and returns the size of a step of quantization. */
static double compress(const struct reference *self, double *values)
{
    size_t entries, chosen[WEIGHTS], count = 0, above = 0;
    if (!self->plan->choices[COMPRESSION])
        return 0;
    EACH(i) values[i] = (float)values[i];
    const double least = threshold_of(self, values, 1, &entries), step = largest_of(values) / 127;
    EACH(i) above += fabs(values[i]) > least;
    for (size_t i = 0, ties = entries - above; i < WEIGHTS; i++) {
        if (fabs(values[i]) > least || (fabs(values[i]) == least && ties > 0 && ties--))
            chosen[count++] = i;
        else
            values[i] = 0;
    }
    for (size_t first = 0; first < count; first += BLOCK) {
        double scale = 0;
        for (size_t i = first; i < min_size(first + BLOCK, count); i++)
            scale = fmax(scale, fabs(values[chosen[i]]) / 127);
        for (size_t i = first; scale > 0 && i < min_size(first + BLOCK, count); i++)
            values[chosen[i]] = scale * rint(values[chosen[i]] / scale);
    }
    return step;
}

static void clip_and_add_noise(const struct reference *self, const struct budget *budget,
                               double *change)
{
    const struct config *config = self->config;
    const double shares = config->secure_aggregation ? (double)config_quorum(config) - 1 : 1;
    struct noise noise = {secret_for(&budget->secret, "tensor", "weight")};
    double squares = 0;
    EACH(i) squares += change[i] * change[i];
    EACH(i) change[i] *= fmin(1, config->privacy_clip / sqrt(squares));
    noise_add(&noise, config->privacy_noise * config->privacy_clip / sqrt(shares), change, WEIGHTS);
}

const char *reference_hear(struct reference *self, struct participant *participant,
                           const struct local_round *round, const float *trained, int64_t samples)
{
    const struct known_model *base = find_model(self, participant->federation.run.parent);
    const bool is_noised = self->config->privacy == PRIVACY_CLIENT;
    if (!base)
        return NULL;
    struct attempt *new = malloc(sizeof *new);
    *new = (struct attempt){self->attempts, base, round->id, is_noised ? 1 : (double)samples,
                            (double)round->steps_taken};
    self->attempts = new;
    double *change = new->model, unsent[WEIGHTS];
    EACH(i) change[i] = trained[i] - base->weights[i];
    if (self->plan->choices[STRATEGY] == SCAFFOLD) {
        const float *offset = checkpoint_floats(round->offset.checkpoint, CONTROL_PREFIX, "weight");
        const double slack = 1e-5 * (1 + largest_of(base->control)) + 2 * base->control_error;
        EACH(i)
        if (!base->is_unsure &&
            fabs(offset[i] - (base->control[i] - base->own_controls[round->id][i])) > slack)
            return "its offset is not c - c_i";
        EACH(i) new->control_change[i] = -change[i] / round->rate_sum - base->control[i];
        new->control_step_size = compress(self, new->control_change);
    }
    if (is_noised)
        clip_and_add_noise(self, &participant->protection.budget, change);
    MUST(tensor_decode(checkpoint_find(round->client_state, "unsent.weight"),
                       (struct slice){0, WEIGHTS}, unsent, &err));
    if (largest_of(change) > 0)
        EACH(i) change[i] = (float)(base->weights[i] + change[i]) - base->weights[i] + unsent[i];
    new->step_size = compress(self, change);
    EACH(i) change[i] += base->weights[i];
    return NULL;
}

/* NULL unless all its tries from that model agree. */
static const struct attempt *find_attempt(const struct reference *self,
                                          const struct known_model *base, int64_t id)
{
    const struct attempt *found = NULL;
    for (const struct attempt *each = self->attempts; each; each = each->next) {
        if (each->base != base || each->id != id)
            continue;
        EACH(i)
        if (found && found->model[i] != each->model[i])
            return NULL;
        found = each;
    }
    return found;
}

struct round {
    size_t count;
    const struct attempt *updates[MAX_UPDATES];
    double changes[MAX_UPDATES][WEIGHTS];
};

static void take_robust(const struct reference *self, const struct round *round, double *change)
{
    const size_t count = round->count, most = (count - 1) / 2,
                 faulty = self->plan->choices[STRATEGY] == MEDIAN
                              ? most
                              : min_size(max_size(count / 5, 1), most);
    double column[MAX_UPDATES], best = INFINITY;
    for (size_t own = 0; self->plan->choices[STRATEGY] == KRUM && own < count; own++) {
        double score = 0;
        for (size_t other = 0; other < count; other++) {
            column[other] = 0;
            EACH(i) column[other] += pow(round->changes[own][i] - round->changes[other][i], 2);
        }
        qsort(column, count, sizeof *column, ascending);
        for (size_t rank = 1; rank <= max_size(count - faulty - 2, 1); rank++)
            score += column[rank];
        if (score < best)
            memcpy(change, round->changes[own], sizeof round->changes[own]);
        best = fmin(best, score);
    }
    for (size_t i = 0; self->plan->choices[STRATEGY] != KRUM && i < WEIGHTS; i++) {
        for (size_t each = 0; each < count; each++)
            column[each] = round->changes[each][i];
        qsort(column, count, sizeof *column, ascending);
        for (size_t rank = faulty; rank < count - faulty; rank++)
            change[i] += column[rank] / (double)(count - 2 * faulty);
    }
}

static void take_mean(const struct reference *self, const struct round *round, double *change)
{
    double total = 0, mean_steps = 0;
    for (size_t each = 0; each < round->count; each++) {
        total += round->updates[each]->weight;
        mean_steps += round->updates[each]->weight * round->updates[each]->steps;
    }
    for (size_t each = 0; each < round->count; each++) {
        const struct attempt *update = round->updates[each];
        const double scale =
            self->plan->choices[STRATEGY] == FEDNOVA ? mean_steps / total / update->steps : 1;
        EACH(i) change[i] += update->weight / total * scale * round->changes[each][i];
    }
}

/* Returns the most by which it can magnify an error of the mean. */
static double take_server_step(const struct reference *self, struct known_model *next,
                               double *change)
{
    const size_t strategy = self->plan->choices[STRATEGY];
    const bool adapts = strategy >= FEDADAM && strategy <= FEDADAGRAD;
    const double tau = self->config->server_tau, rate = self->plan->choices[TUNING] ? 0.5
                                                        : adapts                    ? 0.01
                                                                                    : 1;
    EACH(i)
    {
        const double square = change[i] * change[i];
        double *first = &next->first[i], *second = &next->second[i];
        *first = 0.5 * *first + (strategy == FEDAVGM ? 1 : 0.5) * change[i];
        *second += strategy == FEDADAGRAD ? square
                   : strategy == FEDADAM
                       ? 0.01 * (square - *second)
                       : 0.01 * square * ((square > *second) - (square < *second));
        if (adapts)
            change[i] =
                rate * (strategy == FEDADAGRAD ? change[i] : *first) / (sqrt(*second) + tau);
        else if (strategy == FEDAVGM || strategy == SCAFFOLD)
            change[i] = rate * (strategy == FEDAVGM ? *first : change[i]);
    }
    return adapts ? rate / tau : 2;
}

static bool gather(const struct reference *self, const struct checkpoint *model,
                   const struct known_model *parent, struct round *round)
{
    json_t *contributors = json_loads(checkpoint_text(model, "contributors"), 0, NULL), *entry;
    bool is_known = true;
    json_array_foreach (contributors, round->count, entry) {
        const int64_t staleness = json_integer_at(entry, STALENESS_KEY);
        const struct known_model *base = parent;
        for (int64_t back = 0; base && back < staleness; back++)
            base = base->parent;
        const struct attempt *update = round->updates[round->count] =
            find_attempt(self, base, json_integer_at(entry, "worker"));
        is_known &= update != NULL;
        for (size_t i = 0; update && i < WEIGHTS; i++)
            round->changes[round->count][i] =
                (update->model[i] - update->base->weights[i]) / sqrt(1 + (double)staleness);
    }
    json_decref(contributors);
    return is_known;
}

/* A few values of an encoding may lie so near the middle of a step that they go the other way. */
static const char *compare(struct reference *self, struct known_model *next,
                           const struct round *round)
{
    static struct name fault;
    const struct known_model *parent = next->parent;
    double change[WEIGHTS] = {0}, step_size = 0;
    (self->plan->choices[STRATEGY] >= MEDIAN ? take_robust : take_mean)(self, round, change);
    for (size_t each = 0; each < round->count; each++) {
        const struct attempt *update = round->updates[each];
        step_size = fmax(step_size, update->step_size);
        next->control_error += update->control_step_size;
        EACH(i) next->own_controls[update->id][i] += update->control_change[i];
        EACH(i) next->control[i] += update->control_change[i] / (double)self->plan->workers;
    }
    const double rounding = 2e-7 * (largest_of(parent->weights) + largest_of(change)),
                 gain = take_server_step(self, next, change);
    double slack = (1 + gain) * rounding + 2e-7 * largest_of(change), dropped = 0;
    size_t entries, far = 0;
    const bool is_frozen = largest_of(change) == 0;
    if (self->plan->choices[COMPRESSION] && !is_frozen) {
        EACH(i) change[i] += parent->unsent[i];
        slack += largest_of(change) / 254;
        dropped = threshold_of(self, change, (size_t)config_drawn_workers(self->config), &entries);
    }
    EACH(i)
    {
        const double found = next->weights[i] - parent->weights[i],
                     error = fabs(found - change[i]) - (found == 0 ? dropped : 0);
        next->unsent[i] = is_frozen ? parent->unsent[i] : change[i] - found;
        far += error > slack;
        if (error > slack + gain * step_size || far > WEIGHTS / 100) {
            fault = name_of("weight %zu has changed by %.9g, and in float64 by %.9g", i, found,
                            change[i]);
            return fault.text;
        }
    }
    self->compared++;
    return NULL;
}

const char *reference_judge(struct reference *self, const struct checkpoint *model)
{
    static struct round round;
    const struct known_model *parent = find_model(self, checkpoint_text(model, "parent"));
    if (find_model(self, checkpoint_text(model, CHECKSUM_KEY)))
        return NULL;
    struct known_model *next = malloc(sizeof *next);
    *next = parent ? *parent : (struct known_model){0};
    next->next = self->models;
    next->parent = parent;
    self->models = next;
    snprintf(next->checksum, sizeof next->checksum, "%s", checkpoint_text(model, CHECKSUM_KEY));
    dtype_decode(dtype_f32, next->weights, model->tensors->data, WEIGHTS);
    if (!parent || self->plan->choices[SCHEME] == ALONE)
        return NULL;
    next->is_unsure |= !gather(self, model, parent, &round);
    return next->is_unsure ? NULL : compare(self, next, &round);
}
