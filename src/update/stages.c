#include "update/stage.h"

extern const struct stage noise_stage, int8_stage, topk_stage;

const struct stage *const stages[] = {&noise_stage, &int8_stage, &topk_stage, NULL};
