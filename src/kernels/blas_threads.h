#pragma once

/* Call it before any use of OpenBLAS. */
void blas_use_one_thread(void);

/* These go round any call that several of our threads can make at once. */
void blas_enter(void);
void blas_leave(void);
