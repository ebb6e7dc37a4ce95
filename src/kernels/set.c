/* Gathers the kernels that were compiled for one instruction set. */
#include "kernels/vector.h"

#define QUOTE_EXPANDED(word) #word
#define QUOTE(word) QUOTE_EXPANDED(word)

extern const struct matrix_kernels EXPORTED(matrix);
extern const struct packed_kernels EXPORTED(float32), EXPORTED(int16);
extern const struct sparse_kernels EXPORTED(sparse);
extern const struct pooled_kernels EXPORTED(pooled);
extern const struct layout_kernels EXPORTED(layout);
extern const struct winograd_kernels EXPORTED(winograd);
extern const struct window_kernels EXPORTED(window);
extern const struct depthwise_kernels EXPORTED(depthwise);
extern const struct channel_kernels EXPORTED(channel);
extern const struct update_kernels EXPORTED(update);

const struct kernels EXPORTED(kernels) = {
    .name = QUOTE(KERNEL_SET),
    .matrix = &EXPORTED(matrix),
#if LANES > 4
    .float32 = &EXPORTED(float32),
    .int16 = &EXPORTED(int16),
#endif
    .sparse = &EXPORTED(sparse),
    .pooled = &EXPORTED(pooled),
    .layout = &EXPORTED(layout),
    .winograd = &EXPORTED(winograd),
    .window = &EXPORTED(window),
    .depthwise = &EXPORTED(depthwise),
    .channel = &EXPORTED(channel),
    .update = &EXPORTED(update),
};
