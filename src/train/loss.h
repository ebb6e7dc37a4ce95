/* The losses, on plain arrays in PyTorch's order: outputs[example][channel][position]. */
#pragma once

#include "base/metrics.h"
#include "base/pool.h"
#include "base/shape.h"
#include "base/task.h"

/* An example's truth is a class for each position, or this, where the task picks classes. In the
 * others it is a target for each output. */
enum { NO_CLASS = -1 };

struct criterion {
    struct shape shape; /* Of one example's outputs. */
    enum task task;
    enum loss loss;
    double label_smoothing;
    const double *class_weights; /* NULL for ones. A mask with one output has two. */
    bool by_example; /* Each example gets the gradient of its own loss, not of the mean. */
};

static inline size_t truth_size(const struct criterion *self)
{
    return self->task == TASK_MULTICLASS || self->task == TASK_SEGMENTATION
               ? shape_positions(self->shape)
               : shape_elements(self->shape);
}

/* Refuses a loss that does not suit so many outputs. */
bool loss_check(const struct criterion *self, struct error *err);

/* Adds a batch's loss to the metrics, and writes the gradient of its mean. Like PyTorch's, the mean
 * of a softmax's terms divides by the weights of the batch's labels. `pool` may be NULL. */
void loss_train(const struct criterion *self, struct pool *pool, const float *outputs,
                const float *truth, size_t count, float *gradient, struct metrics *metrics);

/* The class that an example's outputs choose at a position. A mask's one output chooses 0 or 1. */
size_t loss_choice(const struct criterion *self, const float *outputs, size_t position);

/* What the outputs of an example with one position say: probabilities, or a regression's values. */
void loss_predictions(enum task task, const float *outputs, size_t count, double *predictions);
