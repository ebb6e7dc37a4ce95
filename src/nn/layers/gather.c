/* Concat, slice and shuffle of channels. A block of the output is the sum of some *pieces*, each of
 * which picks lanes from one block of one source. */
#include <stdlib.h>
#include <string.h>

#include "graph/window.h"
#include "nn/layer.h"

/* No lane is picked twice, so it can be undone. */
struct piece {
    int32_t forth[BLOCK], back[BLOCK];
};

/* One block of a source. */
struct origin {
    const struct value *value;
    size_t block;
    bool add;
};

struct gather {
    struct layer layer;
    struct origin *origins;
    size_t origin_count;
    struct piece *pieces;
    struct links links; /* From origins to blocks. A link's tap is its piece. */
};

static void forward_task(void *context, size_t block, size_t thread)
{
    (void)thread;
    const struct gather *self = context;
    const struct pass *pass = self->layer.pass;
    const struct value *y = self->layer.output;
    const struct link_range range = links_in(&self->links.by_output, block);
    const struct origin first = self->origins[range.first->input];
    if (first.value->data + first.block * y->plane == y->data + block * y->plane)
        return; /* The plan has put it there. */
    for (size_t position = 0; position < value_positions(y); position++) {
        FOR_EACH_LINK (link, range) {
            const struct origin from = self->origins[link->input];
            pass->kernels->layout->pick(
                y->data + value_offset(y, block, position),
                from.value->data + value_offset(from.value, from.block, position),
                self->pieces[link->tap].forth, link > range.first, pass->batch);
        }
    }
}

static void forward(struct layer *layer)
{
    layer_run(layer, value_blocks(layer->output), forward_task);
}

static void backward_task(void *context, size_t index, size_t thread)
{
    (void)thread;
    const struct gather *self = context;
    const struct pass *pass = self->layer.pass;
    const struct value *y = self->layer.output;
    const struct origin to = self->origins[index];
    const struct link_range range = links_in(&self->links.by_input, index);
    for (size_t position = 0; to.value->wants_gradient && position < value_positions(y);
         position++) {
        float *dx = to.value->gradient + value_offset(to.value, to.block, position);
        if (range.first == range.end && !to.add)
            memset(dx, 0, pass->batch * BLOCK * sizeof *dx);
        FOR_EACH_LINK (link, range)
            pass->kernels->layout->pick(dx, y->gradient + value_offset(y, link->output, position),
                                        self->pieces[link->tap].back, to.add || link > range.first,
                                        pass->batch);
    }
}

static void backward(struct layer *layer)
{
    layer_run(layer, ((struct gather *)layer)->origin_count, backward_task);
}

/* A source that is listed twice has its origins once. Notes where each one's begin. */
static void list_origins(struct gather *self, const struct network *network, size_t *starts)
{
    const struct node *node = self->layer.node;
    for (size_t i = 0; i < node->source_count; i++) {
        const struct value *value = &network->values[node->sources[i]->index];
        size_t first = 0;
        while (node->sources[first] != node->sources[i])
            first++;
        starts[i] = first < i ? starts[first] : self->origin_count;
        for (size_t block = 0; first == i && block < value_blocks(value); block++)
            self->origins[self->origin_count++] =
                (struct origin){value, block, node->sources[i]->last_use > node->index};
    }
}

/* Gives the end of the links, of which there are at most as many as channels. */
static struct link *list_pieces(struct gather *self, const size_t *starts, struct link *const links)
{
    const struct node *node = self->layer.node;
    struct link *end = links, *of_block = links;
    for (size_t channel = 0; channel < node->shape.channels; channel++) {
        size_t source, picked = gather_source(node, channel, &source);
        const size_t origin = starts[source] + picked / BLOCK;
        struct link *link = of_block = channel % BLOCK == 0 ? end : of_block;
        while (link < end &&
               (link->input != origin || self->pieces[link->tap].back[picked % BLOCK] >= 0))
            link++;
        struct piece *piece = &self->pieces[link - links];
        if (link == end) {
            *end++ = (struct link){
                {(uint32_t)(link - links)}, (uint32_t)origin, (uint32_t)(channel / BLOCK)};
            memset(piece, -1, sizeof *piece);
        }
        piece->forth[channel % BLOCK] = (int32_t)(picked % BLOCK);
        piece->back[picked % BLOCK] = (int32_t)(channel % BLOCK);
    }
    return end;
}

bool make_gather(struct network *network, const struct node *node, struct error *err)
{
    static const struct layer_type type = {forward, backward, .forgets_inputs = true};
    const struct model_weights *weights = network->weights;
    size_t blocks = 0, starts[MAX_SOURCES] = {0};
    for (size_t i = 0; i < node->source_count; i++)
        blocks += divide_up(node->sources[i]->shape.channels, BLOCK);
    struct gather *self = layer_create(network, node, &type, sizeof *self, err);
    struct link *links = allocate(node->shape.channels, sizeof *links, err);
    bool made =
        self && links &&
        (self->origins = weights_allocate(weights, blocks, sizeof *self->origins, err)) &&
        (self->pieces = weights_allocate(weights, node->shape.channels, sizeof *self->pieces, err));
    if (made) {
        list_origins(self, network, starts);
        made =
            links_group(&self->links, (struct link_range){links, list_pieces(self, starts, links)},
                        self->origin_count, value_blocks(self->layer.output),
                        &weights->graph->allocations, err);
    }
    free(links);
    return made;
}
