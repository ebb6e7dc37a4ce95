#include "train/optimizer.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { PIECE_FLOATS = 1 << 16 };

/* A task's share of one parameter. */
struct optimizer_piece {
    const struct parameter *parameter;
    size_t offset, count;
};

/* Without weight decay a dead tap never moves, so it gets no piece. At 32x32 that spares more than
 * half of ResNet-18. */
static bool cut_into_pieces(struct optimizer *optimizer, struct error *err)
{
    const struct network *network = optimizer->network;
    size_t capacity = 0;
    for (size_t i = 0; i < network->parameter_count; i++) {
        const struct parameter *parameter = network->parameters[i];
        size_t tap_size = parameter_tap_size(parameter);
        for (size_t tap = 0; parameter->role == ROLE_PARAMETER && tap < parameter->taps; tap++) {
            if (parameter_tap_is_dead(parameter, tap) && optimizer->options.weight_decay == 0)
                continue;
            for (size_t at = 0; at < tap_size; at += PIECE_FLOATS) {
                struct optimizer_piece *pieces = grow(
                    optimizer->pieces, &capacity, optimizer->piece_count + 1, sizeof *pieces, err);
                if (!pieces)
                    return false;
                optimizer->pieces = pieces;
                pieces[optimizer->piece_count++] =
                    (struct optimizer_piece){parameter, parameter->offset + tap * tap_size + at,
                                             min_size(PIECE_FLOATS, tap_size - at)};
            }
        }
    }
    return true;
}

struct optimizer *optimizer_create(struct network *network, struct optimizer_options options,
                                   struct error *err)
{
    struct optimizer *optimizer = allocate(1, sizeof *optimizer, err);
    if (!optimizer)
        return NULL;
    bool sgd = options.kind == OPTIMIZER_SGD;
    *optimizer = (struct optimizer){
        .network = network,
        .options = options,
        .moment_count = sgd ? options.momentum != 0 : 2,
        .moment_names = {sgd ? "momentum_buffer" : "exp_avg", "exp_avg_sq"},
    };
    size_t floats = network->parameter_floats;
    if (!pages_reserve(&optimizer->memory, optimizer->moment_count * floats * sizeof(float), err) ||
        !cut_into_pieces(optimizer, err)) {
        optimizer_destroy(optimizer);
        return NULL;
    }
    for (size_t i = 0; i < optimizer->moment_count; i++)
        optimizer->moments[i] = (float *)optimizer->memory.start + i * floats;
    return optimizer;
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

static void step_task(void *context, size_t task, size_t thread)
{
    (void)thread;
    const struct optimizer *optimizer = context;
    const struct network *network = optimizer->network;
    const struct update_kernels *kernels = network->cpu.kernels->update;
    const struct optimizer_piece *piece = &optimizer->pieces[task];
    if (!network_trains(network, piece->parameter))
        return;
    size_t at = piece->offset;
    float *first = optimizer->moment_count > 0 ? optimizer->moments[0] + at : NULL;
    if (optimizer->options.kind == OPTIMIZER_SGD)
        kernels->sgd(network->values + at, network->gradients + at, first, &optimizer->update,
                     piece->count);
    else
        kernels->adam(network->values + at, network->gradients + at, first,
                      optimizer->moments[1] + at, &optimizer->update, piece->count);
}

void optimizer_step(struct optimizer *optimizer, double learning_rate)
{
    const struct optimizer_options *options = &optimizer->options;
    const double steps = (double)++optimizer->steps;
    const bool decoupled = options->kind == OPTIMIZER_ADAMW;
    optimizer->update = (struct step_options){
        .rate =
            (float)(options->kind == OPTIMIZER_SGD ? learning_rate
                                                   : learning_rate / (1 - pow(ADAM_BETA1, steps))),
        .decay = decoupled ? 0 : (float)options->weight_decay,
        .shrink = decoupled ? (float)(1 - learning_rate * options->weight_decay) : 1,
        .correction = (float)(1 / sqrt(1 - pow(ADAM_BETA2, steps))),
        .momentum = (float)options->momentum,
        .nesterov = options->nesterov,
    };
    pool_run(optimizer->network->cpu.pool, optimizer->piece_count, step_task, optimizer);
}
