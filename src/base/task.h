/* What a model is to predict, and what it is trained by. Both lists are in their key's order. */
#pragma once

enum task { TASK_MULTICLASS, TASK_MULTILABEL, TASK_REGRESSION, TASK_SEGMENTATION };

enum loss {
    LOSS_CROSS_ENTROPY,
    LOSS_BINARY_CROSS_ENTROPY,
    LOSS_FOCAL,
    LOSS_MSE,
    LOSS_L1,
    LOSS_DICE,
    LOSS_DICE_CROSS_ENTROPY
};
