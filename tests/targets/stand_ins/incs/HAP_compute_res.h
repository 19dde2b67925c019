// Stands in for the SDK's header: 8 MiB of VTCM, of which $FREE_VTCM bytes are free.
#pragma once
#include <stdlib.h>

struct compute_res_attr_t {};
struct compute_res_vtcm_page_t {};

inline int compute_resource_query_VTCM(unsigned, unsigned *total, compute_res_vtcm_page_t *, unsigned *free,
                                       compute_res_vtcm_page_t *) {
  *total = 8 << 20;
  *free = getenv("FREE_VTCM") ? atoi(getenv("FREE_VTCM")) : *total;
  return 0;
}

// Upstream's tensor class names these, for tensors in VTCM. Ours are all on the heap.
inline int HAP_compute_res_attr_init(compute_res_attr_t *) { abort(); }
inline int HAP_compute_res_attr_set_vtcm_param(compute_res_attr_t *, unsigned, int) { abort(); }
inline unsigned HAP_compute_res_acquire(compute_res_attr_t *, unsigned) { abort(); }
inline void *HAP_compute_res_attr_get_vtcm_ptr(compute_res_attr_t *) { abort(); }
inline int HAP_compute_res_release(unsigned) { abort(); }
