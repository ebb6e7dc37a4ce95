/* The directory's calls over memory, with the faults that NFS and power cuts were seen to have. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "sim/world.h"

static struct process *process_of(const struct storage *storage)
{
    return storage->connection;
}

static struct world *world_of(const struct storage *storage)
{
    return process_of(storage)->world;
}

static bool is_shared(const struct storage *storage)
{
    return storage == &process_of(storage)->storage;
}

struct place {
    char name[sizeof((struct entry *)0)->name];
};

static bool is_list(const char *name)
{
    return starts_with(name, MASKS_FOLDER) &&
           match_numbers(strchrnul(name, '_'), "_" LIST_PATTERN, (int64_t[3]){0});
}

/* Each process has a disk of its own for its private_dir. Lists need not be listed. */
static struct place place_of(const struct storage *storage, const char *name)
{
    const struct process *process = process_of(storage);
    struct place place = {""};
    if (!is_shared(storage))
        append_text(place.name, sizeof place.name, "%d:%s%s", process->id, storage->path,
                    *name ? "/" : "");
    else if (process->world->faults.deception && process->view > 0 && is_list(name))
        append_text(place.name, sizeof place.name, "view%zu/", process->view);
    append_text(place.name, sizeof place.name, "%s", name);
    return place;
}

static bool is_hidden(const struct storage *storage, const struct entry *entry)
{
    const struct process *viewer = process_of(storage);
    if (!viewer->world->faults.deception || !entry->author ||
        !viewer->is_hidden[entry->author->id] || is_list(entry->name))
        return false;
    for (size_t stage = viewer->hidden_from; stage < PHASES; stage++)
        if (starts_with(base_name(entry->name), phase_names[stage]))
            return starts_with(entry->name, MASKS_FOLDER);
    return starts_with(entry->name, HEARTBEAT_FOLDER);
}

static void point(struct inode **slot, struct inode *inode)
{
    if (*slot == inode)
        return;
    if (inode)
        inode->references++;
    if (*slot && --(*slot)->references == 0) {
        free((*slot)->data.data);
        free(*slot);
    }
    *slot = inode;
}

void disk_power_cut(struct world *world)
{
    world->power_cuts++;
    for (size_t i = 0; i < world->process_count; i++)
        world->processes[i].dead = true;
    for (struct entry *entry = world->entries; entry < world->entries + world->entry_count;
         entry++) {
        if (world_chance(world, 2))
            point(&entry->inode, entry->durable);
        else
            point(&entry->durable, entry->inode);
        if (entry->inode && !entry->inode->synced)
            entry->inode->data.size = random_below(&world->random, entry->inode->data.size + 1);
    }
}

void disk_release(struct world *world)
{
    for (size_t i = 0; i < world->entry_count; i++) {
        point(&world->entries[i].inode, NULL);
        point(&world->entries[i].durable, NULL);
    }
}

static void deceive(struct world *world)
{
    struct process *victim = &world->processes[random_below(&world->random, world->process_count)];
    victim->view = random_below(&world->random, 3);
    victim->hidden_from = random_below(&world->random, PHASE_CONFIRMATIONS);
    for (size_t i = 0; i < world->process_count; i++)
        victim->is_hidden[i] = &world->processes[i] != victim && world_chance(world, 4);
    if (world_chance(world, 3))
        disk_remove(world, world_chance(world, 2) ? "model_combined" : MASKS_FOLDER "/update");
    if (world_chance(world, 6))
        disk_remove(world, world_chance(world, 2) ? "model_0" : MASKS_FOLDER);
}

/* Every call starts here: others may run first, and the caller may be paused or killed. */
static bool survives(struct storage *storage)
{
    struct process *process = process_of(storage);
    struct world *world = process->world;
    if (process->dead)
        return false;
    if (world_chance(world, world->faults.pause)) {
        /* Either the whole process stops, or its work hangs while its heart beats on. */
        int64_t length = 1 + (int64_t)random_below(&world->random, 4000);
        if (world_chance(world, 2))
            process->frozen_until_ms = world->now_ms + length;
        world_sleep(process, length);
    } else if (world_chance(world, 4)) {
        world_sleep(process, world_chance(world, 4));
    }
    if (++world->calls == world->crash_at_call || world_chance(world, world->faults.crash))
        process->dead = true;
    if (world_chance(world, world->faults.power_cut))
        disk_power_cut(world);
    if (world_chance(world, world->faults.deception))
        deceive(world);
    return !process->dead;
}

static bool is_free(const struct world *world, const struct entry *entry)
{
    return !entry->inode && !entry->durable &&
           entry->changed_ms + world->faults.listing_lag_ms <= world->now_ms;
}

static struct entry *find(struct world *world, const char *name)
{
    struct entry *spare = NULL;
    for (struct entry *entry = world->entries; entry < world->entries + world->entry_count;
         entry++) {
        if (*entry->name == *name && strcmp(entry->name, name) == 0)
            return entry;
        spare = !spare && is_free(world, entry) ? entry : spare;
    }
    if (!spare && world->entry_count == MAX_ENTRIES)
        abort(); /* The protocol is leaking files. */
    spare = spare ? spare : &world->entries[world->entry_count++];
    *spare = (struct entry){.changed_ms = INT32_MIN};
    snprintf(spare->name, sizeof spare->name, "%s", name);
    return spare;
}

void disk_remove(struct world *world, const char *prefix)
{
    for (struct entry *entry = world->entries; entry < world->entries + world->entry_count;
         entry++) {
        if (starts_with(entry->name, prefix)) {
            point(&entry->inode, NULL);
            point(&entry->durable, NULL);
        }
    }
}

const struct bytes *disk_content(struct world *world, const char *name)
{
    const struct inode *inode = find(world, name)->inode;
    return inode ? &inode->data : NULL;
}

static struct entry *entry_at(const struct storage *storage, const char *name)
{
    return find(world_of(storage),
                is_shared(storage) && !is_list(name) ? name : place_of(storage, name).name);
}

static void set_name(struct storage *storage, const char *name, struct inode *inode)
{
    struct entry *entry = entry_at(storage, name);
    if (!entry->inode != !inode && !starts_with(name, "tmp") && !strstr(name, "/tmp.")) {
        entry->changed_ms = world_of(storage)->now_ms;
        entry->author = process_of(storage);
    }
    point(&entry->inode, inode);
}

static int new_handle(struct world *world, struct inode *inode)
{
    int handle = 0;
    while (world->handles[handle])
        handle++;
    point(&world->handles[handle], inode);
    return handle;
}

static int fake_open(struct storage *storage, const char *name, uint64_t *size)
{
    struct world *world = world_of(storage);
    if (!survives(storage))
        return -EIO;
    if (world_chance(world, world->faults.stale_handle))
        return -ESTALE;
    const struct entry *entry = entry_at(storage, name);
    struct inode *inode = is_hidden(storage, entry) ? NULL : entry->inode;
    *size = inode ? inode->data.size : 0;
    return inode ? new_handle(world, inode) : -ENOENT;
}

static int fake_create(struct storage *storage, const char *name)
{
    struct world *world = world_of(storage);
    if (!survives(storage))
        return -EIO;
    if (world_chance(world, world->faults.full_disk))
        return -ENOSPC;
    world->is_allocating = true;
    struct inode *inode = calloc(1, sizeof *inode);
    world->is_allocating = false;
    set_name(storage, name, inode);
    return new_handle(world, inode);
}

static int64_t fake_read(struct storage *storage, int handle, void *data, size_t size,
                         uint64_t offset)
{
    struct world *world = world_of(storage);
    if (!survives(storage))
        return -EIO;
    const struct inode *inode = world->handles[handle];
    if (inode->references == 1 || world_chance(world, world->faults.stale_handle))
        return -ESTALE; /* Removed under the reader, as on NFS v3. */
    size = min_size(size, inode->data.size - min_size(offset, inode->data.size));
    size = world_chance(world, 16) ? divide_up(size, 2) : size;
    if (size > 0)
        memcpy(data, inode->data.data + offset, size);
    return (int64_t)size;
}

/* On a full NFS disk the write seems to succeed. */
static int64_t fake_write(struct storage *storage, int handle, const void *data, size_t size,
                          uint64_t offset)
{
    struct world *world = world_of(storage);
    struct error ignored;
    if (!survives(storage))
        return -EIO;
    struct inode *inode = world->handles[handle];
    size = world_chance(world, 16) ? divide_up(size, 2) : size;
    inode->write_lost |= world_chance(world, world->faults.full_disk);
    world->is_allocating = true;
    const bool stored = !inode->write_lost && bytes_reserve(&inode->data, offset + size, &ignored);
    world->is_allocating = false;
    if (!stored)
        return (int64_t)size;
    if (offset > inode->data.size)
        memset(inode->data.data + inode->data.size, 0, offset - inode->data.size);
    memcpy(inode->data.data + offset, data, size);
    inode->data.size = max_size(inode->data.size, offset + size);
    return (int64_t)size;
}

static int report_lost_write_once(struct inode *inode)
{
    const bool lost = inode->write_lost;
    inode->write_lost = false;
    return lost ? -ENOSPC : 0;
}

static int fake_sync(struct storage *storage, int handle)
{
    struct world *world = world_of(storage);
    if (!survives(storage))
        return -EIO;
    world->handles[handle]->synced = world->sabotage != SABOTAGE_NO_FILE_SYNC;
    return report_lost_write_once(world->handles[handle]);
}

static int fake_close(struct storage *storage, int handle)
{
    struct world *world = world_of(storage);
    int result = survives(storage) ? report_lost_write_once(world->handles[handle]) : -EIO;
    point(&world->handles[handle], NULL);
    return result;
}

/* Nothing reads the logs. */
static int fake_append(struct storage *storage, const char *name, const char *text)
{
    (void)name;
    (void)text;
    return survives(storage) ? 0 : -EIO;
}

static int give_name(struct storage *storage, const char *from, const char *to, bool linking)
{
    struct world *world = world_of(storage);
    if (!survives(storage))
        return -EIO;
    struct inode *inode = entry_at(storage, from)->inode;
    if (!inode)
        return -ENOENT;
    if (world->observe && is_shared(storage) && strstr(from, "tmp"))
        world->observe(process_of(storage), to, inode->data);
    if (linking && entry_at(storage, to)->inode &&
        !(world->sabotage == SABOTAGE_LINK_REPLACES && starts_with(to, "model_combined")))
        return -EEXIST;
    set_name(storage, to, inode);
    if (!linking)
        set_name(storage, from, NULL);
    if (!world_chance(world, world->faults.false_failure))
        return 0;
    const int repeated = linking ? -EEXIST : -ENOENT; /* What a request sent twice would get. */
    return world_chance(world, 2) ? -EIO : repeated;
}

static int fake_link(struct storage *storage, const char *from, const char *to)
{
    const struct world *world = world_of(storage);
    const size_t folder = (size_t)(base_name(from) - from);
    const bool across = base_name(to) != to + folder || strncmp(from, to, folder) != 0;
    return world->lacks_links || (world->links_within_folder && across)
               ? -EPERM
               : give_name(storage, from, to, true);
}

static int fake_rename(struct storage *storage, const char *from, const char *to)
{
    return give_name(storage, from, to, false);
}

static int fake_unlink(struct storage *storage, const char *name)
{
    if (!survives(storage))
        return -EIO;
    set_name(storage, name, NULL);
    return 0;
}

static int fake_make_folder(struct storage *storage, const char *folder)
{
    (void)folder;
    return survives(storage) ? 0 : -EIO;
}

static bool is_in(const struct entry *entry, const char *folder)
{
    const size_t length = (size_t)(base_name(entry->name) - entry->name);
    return starts_with(entry->name, folder) && length == strlen(folder) + (*folder != '\0');
}

static int fake_sync_folder(struct storage *storage, const char *folder)
{
    struct world *world = world_of(storage);
    if (!survives(storage))
        return -EIO;
    const struct place place = place_of(storage, folder);
    for (struct entry *entry = world->entries; entry < world->entries + world->entry_count; entry++)
        if (is_in(entry, place.name) && world->sabotage != SABOTAGE_NO_FOLDER_SYNC)
            point(&entry->durable, entry->inode);
    return 0;
}

/* A stale listing shows the folder as it was a while ago, but for the caller's own changes. */
static int fake_list(struct storage *storage, const char *folder, entry_visitor *visit,
                     void *context)
{
    struct world *world = world_of(storage);
    if (!survives(storage))
        return -EIO;
    if (world_chance(world, world->faults.stale_handle))
        return -ESTALE;
    const int64_t as_of =
        world->now_ms -
        (int64_t)random_below(&world->random, (size_t)world->faults.listing_lag_ms + 1);
    char names[MAX_ENTRIES][sizeof world->entries->name];
    const struct place place = place_of(storage, folder);
    size_t count = 0;
    for (const struct entry *entry = world->entries; entry < world->entries + world->entry_count;
         entry++) {
        bool unseen = entry->changed_ms > as_of && entry->author != process_of(storage);
        if (is_in(entry, place.name) && (entry->inode != NULL) != unseen &&
            !is_hidden(storage, entry))
            memcpy(names[count++], entry->name, sizeof entry->name);
    }
    for (size_t i = 0; i < count; i++)
        visit(context, base_name(names[i]));
    return 0;
}

static void fake_wait(struct storage *storage, const char *folder, const char *prefix,
                      int64_t timeout_ms)
{
    (void)folder;
    (void)prefix;
    world_sleep(process_of(storage), timeout_ms);
}

static int64_t fake_now_ms(struct storage *storage)
{
    return world_of(storage)->now_ms +
           1000003 * (int64_t)process_of(storage)->id; /* No two clocks agree. */
}

static uint64_t fake_unique(struct storage *storage)
{
    return random_bits(&world_of(storage)->random);
}

const struct system_calls simulated_calls = {
    .open = fake_open,
    .create = fake_create,
    .read = fake_read,
    .write = fake_write,
    .sync = fake_sync,
    .close = fake_close,
    .append = fake_append,
    .link = fake_link,
    .rename = fake_rename,
    .unlink = fake_unlink,
    .make_folder = fake_make_folder,
    .sync_folder = fake_sync_folder,
    .list = fake_list,
    .wait = fake_wait,
    .now_ms = fake_now_ms,
    .unique = fake_unique,
};
