#pragma once

/* Call it before any use of OpenBLAS. */
void blas_use_one_thread(void);
