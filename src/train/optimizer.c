#include "train/optimizer.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "train/muon.h"

enum { PIECE_FLOATS = 1 << 16 };

/* A task's share of one parameter. */
struct optimizer_piece {
    const struct parameter *parameter;
    size_t offset, count;
};

bool belongs_to_muon(const struct optimizer *optimizer, const struct parameter *parameter)
{
    return optimizer->options.kind == OPTIMIZER_MUON && parameter->is_matrix &&
           parameter->role == ROLE_PARAMETER &&
           parameter->tensor->block != optimizer->weights->head;
}

static bool add_piece(struct optimizer *optimizer, struct optimizer_piece piece, struct error *err)
{
    struct optimizer_piece *pieces = grow(optimizer->pieces, &optimizer->piece_capacity,
                                          optimizer->piece_count + 1, sizeof *pieces, err);
    if (!pieces)
        return false;
    optimizer->pieces = pieces;
    pieces[optimizer->piece_count++] = piece;
    return true;
}

/* Without weight decay a dead tap never moves, so it gets no piece. At 32x32 that spares more than
 * half of ResNet-18. */
static bool cut_into_pieces(struct optimizer *optimizer, const struct parameter *parameter,
                            struct error *err)
{
    const size_t tap_size = parameter_tap_size(parameter);
    for (size_t tap = 0; tap < parameter->taps; tap++) {
        if (parameter_tap_is_dead(parameter, tap) && optimizer->options.weight_decay == 0)
            continue;
        for (size_t at = 0; at < tap_size; at += PIECE_FLOATS) {
            const struct optimizer_piece piece = {parameter,
                                                  parameter->offset + tap * tap_size + at,
                                                  min_size(PIECE_FLOATS, tap_size - at)};
            if (!add_piece(optimizer, piece, err))
                return false;
        }
    }
    return true;
}

/* Muon needs its matrices whole. */
static bool plan(struct optimizer *optimizer, const struct parameter *parameter, struct error *err)
{
    if (!belongs_to_muon(optimizer, parameter))
        return parameter->role != ROLE_PARAMETER || cut_into_pieces(optimizer, parameter, err);
    optimizer->scratch_floats = max_size(optimizer->scratch_floats, muon_scratch_floats(parameter));
    const struct optimizer_piece whole = {parameter, parameter->offset, parameter_size(parameter)};
    return add_piece(optimizer, whole, err);
}

static bool prepare(struct optimizer *optimizer, struct error *err)
{
    FOR_EACH_PARAMETER (parameter, optimizer->weights)
        if (!plan(optimizer, parameter, err))
            return false;
    const size_t floats = optimizer->weights->floats, moments = optimizer->moment_count * floats;
    const size_t scratch = size_product(optimizer->scratch_floats,
                                        optimizer->cpu ? pool_capacity(optimizer->cpu->pool) : 0);
    if (!pages_reserve(&optimizer->memory, size_product(size_sum(moments, scratch), sizeof(float)),
                       err))
        return false;
    float *start = optimizer->memory.start;
    for (size_t i = 0; i < optimizer->moment_count; i++)
        optimizer->moments[i] = start + i * floats;
    optimizer->scratch = scratch > 0 ? start + moments : NULL;
    return true;
}

struct optimizer *optimizer_create(const struct model_weights *weights, const struct cpu *cpu,
                                   struct optimizer_options options, struct error *err)
{
    struct optimizer *optimizer = allocate(1, sizeof *optimizer, err);
    if (!optimizer)
        return NULL;
    bool sgd = options.kind == OPTIMIZER_SGD;
    *optimizer = (struct optimizer){
        .weights = weights,
        .cpu = cpu,
        .options = options,
        .moment_count = sgd ? options.momentum != 0 : 2,
        .moment_names = {sgd ? "momentum_buffer" : "exp_avg", "exp_avg_sq"},
    };
    if (prepare(optimizer, err))
        return optimizer;
    optimizer_destroy(optimizer);
    return NULL;
}

void optimizer_destroy(struct optimizer *optimizer)
{
    if (!optimizer)
        return;
    pages_release(&optimizer->memory);
    free(optimizer->pieces);
    free(optimizer);
}

void optimizer_reset(struct optimizer *optimizer)
{
    for (size_t i = 0; i < optimizer->piece_count; i++) {
        const struct optimizer_piece *piece = &optimizer->pieces[i];
        for (size_t moment = 0; moment < optimizer->moment_count; moment++)
            memset(optimizer->moments[moment] + piece->offset, 0, piece->count * sizeof(float));
    }
    optimizer->steps = 0;
}

/* Muon's rate is a share of a weight's norm, which is far too much for Adam. */
float share_beside_muon(const struct parameter *parameter)
{
    if (parameter->is_matrix) /* The head, whose steps add up in each logit. */
        return 2 / (float)(parameter->inputs * parameter->taps);
    /* Batch norm's scales stay, or they would undo the fixed norms. */
    return parameter->slot == AT_BIAS ? 0.2F : 0;
}

/* For any optimizer that treats each value on its own. */
static void move(void *context, const struct parameter *parameter, size_t first,
                 const float *gradient, size_t count)
{
    const struct optimizer *optimizer = context;
    const struct update_kernels *kernels = optimizer->cpu->kernels->update;
    const size_t at = parameter->offset + first;
    float *values = parameter->values + first,
          *moment = optimizer->moment_count > 0 ? optimizer->moments[0] + at : NULL;
    struct step_options update = optimizer->update;
    if (optimizer->options.kind == OPTIMIZER_SGD) {
        kernels->sgd(values, gradient, moment, &update, count);
        return;
    }
    update.rate = optimizer->adam_rate;
    if (optimizer->options.kind == OPTIMIZER_MUON)
        update.rate *= share_beside_muon(parameter);
    kernels->adam(values, gradient, moment, optimizer->moments[1] + at, &update, count);
}

static void step_task(void *context, size_t task, size_t thread)
{
    const struct optimizer *optimizer = context;
    const struct optimizer_piece *piece = &optimizer->pieces[task];
    const struct parameter *parameter = piece->parameter;
    const size_t first = piece->offset - parameter->offset;
    if (!parameter->trains || parameter->has_moved)
        return;
    if (belongs_to_muon(optimizer, parameter))
        muon_step(optimizer->cpu->kernels, parameter, optimizer->moments[0] + piece->offset,
                  &optimizer->update, optimizer->scratch + thread * optimizer->scratch_floats);
    else
        move(context, parameter, first, parameter->gradient + first, piece->count);
}

void optimizer_advance(struct optimizer *optimizer, double learning_rate)
{
    const struct optimizer_options *options = &optimizer->options;
    const double steps = (double)++optimizer->steps;
    const bool decoupled = options->kind == OPTIMIZER_ADAMW;
    optimizer->adam_rate = (float)(learning_rate / (1 - pow(ADAM_BETA1, steps)));
    optimizer->update = (struct step_options){
        .rate = (float)learning_rate,
        .decay = decoupled ? 0 : (float)options->weight_decay,
        .shrink = decoupled ? (float)(1 - learning_rate * options->weight_decay) : 1,
        .correction = (float)(1 / sqrt(1 - pow(ADAM_BETA2, steps))),
        .momentum = (float)options->momentum,
        .nesterov = options->nesterov,
    };
}

const struct fused_step *optimizer_begin_step(struct optimizer *optimizer, double learning_rate)
{
    optimizer_advance(optimizer, learning_rate);
    optimizer->has_begun = true;
    optimizer->fused_step = (struct fused_step){move, optimizer};
    return optimizer->options.kind == OPTIMIZER_MUON ? NULL : &optimizer->fused_step;
}

void optimizer_step(struct optimizer *optimizer, double learning_rate)
{
    if (!optimizer->has_begun)
        optimizer_advance(optimizer, learning_rate);
    optimizer->has_begun = false;
    pool_run(optimizer->cpu->pool, optimizer->piece_count, step_task, optimizer);
}
