#include "engine/gpu/links.h"

#include "engine/gpu/sums.h"

_Static_assert(sizeof(struct link) == sizeof(struct tap_link), "links are sent as they are");

static struct gpu_groups plan_groups(struct device *device, struct link_groups groups, size_t count)
{
    return (struct gpu_groups){
        device_plan_table(device, groups.starts, count + 1, sizeof *groups.starts),
        device_plan_table(device, groups.items, groups.starts[count], sizeof *groups.items)};
}

struct gpu_links gpu_links_plan(struct device *device, const struct links *links, size_t inputs,
                                size_t outputs)
{
    return (struct gpu_links){plan_groups(device, links->by_output, outputs),
                              plan_groups(device, links->by_input, inputs), inputs, outputs,
                              links->by_output.starts[outputs]};
}

void gpu_links_combine(struct device *device, const struct gpu_links *links, size_t sets,
                       struct combine_arguments a, const struct buffer *from,
                       const struct buffer *to)
{
    const struct gpu_groups groups = a.is_backward ? links->by_input : links->by_output;
    a.sources = (uint32_t)(a.is_backward ? links->outputs : links->inputs);
    a.targets = (uint32_t)(a.is_backward ? links->inputs : links->outputs);
    const size_t sums = sets * a.targets * a.inner;
    LAUNCH_TEAMS(device, combine, sums, members_for(sums, links->count / a.targets), a,
                 groups.starts, groups.items, from, to);
}
