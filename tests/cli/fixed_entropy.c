/* Preloaded, it gives processes the same secrets wherever FIXED_ENTROPY is set. */
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

void randombytes_buf(void *bytes, size_t size);

void randombytes_buf(void *bytes, size_t size)
{
    if (getenv("FIXED_ENTROPY"))
        memset(bytes, 0, size);
    else if (getrandom(bytes, size, 0) != (ssize_t)size)
        abort();
}
