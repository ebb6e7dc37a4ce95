#include <stdlib.h>

#include "sim/world.h"

#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_UNPOISON_MEMORY_REGION(start, size) ((void)(start), (void)(size))
#endif

enum { STACK_BYTES = 1 << 18 };

/* makecontext() can pass only ints, so a new task finds its arguments here. */
static struct process *starting_process;
static void (*starting_body)(struct process *process);

static void enter(void)
{
    struct process *process = starting_process;
    void (*body)(struct process *) = starting_body;
    struct sim_task *task = process->world->current;
    swapcontext(&task->context, task->context.uc_link);
    body(process);
    task->running = false;
    setcontext(&process->world->scheduler);
}

void world_spawn(struct process *process, struct sim_task *task,
                 void (*body)(struct process *process))
{
    struct world *world = process->world;
    struct sim_task *parent = world->current;
    ucontext_t here;
    if (!task->stack)
        task->stack = malloc(STACK_BYTES);
    ASAN_UNPOISON_MEMORY_REGION(task->stack, STACK_BYTES);
    getcontext(&task->context);
    task->context.uc_stack = (stack_t){.ss_sp = task->stack, .ss_size = STACK_BYTES};
    task->context.uc_link = &here;
    makecontext(&task->context, enter, 0);
    starting_process = process;
    starting_body = body;
    task->running = true;
    task->wakes_ms = world->now_ms;
    world->current = task;
    swapcontext(&here, &task->context);
    task->context.uc_link = NULL;
    world->current = parent;
}

void world_sleep(struct process *process, int64_t milliseconds)
{
    struct world *world = process->world;
    world->current->wakes_ms = world->now_ms + milliseconds;
    swapcontext(&world->current->context, &world->scheduler);
}

/* The task that is due first; among equals, any. */
static struct sim_task *choose(struct world *world, int64_t *due_ms)
{
    struct sim_task *chosen = NULL;
    size_t equals = 0;
    for (size_t i = 0; i < 2 * world->process_count; i++) {
        struct process *process = &world->processes[i / 2];
        struct sim_task *task = i % 2 ? &process->heart : &process->main;
        int64_t due =
            task->wakes_ms > process->frozen_until_ms ? task->wakes_ms : process->frozen_until_ms;
        due = process->dead || due < world->now_ms ? world->now_ms : due;
        if (!task->running || (chosen && due > *due_ms))
            continue;
        equals = chosen && due == *due_ms ? equals + 1 : 1;
        if (world_chance(world, equals)) {
            chosen = task;
            *due_ms = due;
        }
    }
    return chosen;
}

bool world_run(struct world *world, int64_t deadline_ms)
{
    for (int64_t due_ms = 0; (world->current = choose(world, &due_ms));) {
        world->now_ms = due_ms < deadline_ms ? due_ms : deadline_ms;
        if (due_ms >= deadline_ms)
            return false;
        swapcontext(&world->scheduler, &world->current->context);
    }
    return true;
}
