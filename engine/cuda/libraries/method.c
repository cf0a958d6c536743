/* What surrounds a library's call: the workspace, the copies and our own kernels. */
#include "cuda/libraries/method.h"
#include "cuda/kernels/product_kernels.h"
#include <string.h>

static size_t bytes_of(const dlr_view *view) { return (size_t)dlr_view_numel(view) * dlr_element_bytes(view->dtype); }

static size_t larger(size_t a, size_t b) { return a > b ? a : b; }

void dlr_pack(dlr_method *method, const dlr_instr *instr, int role, const int *order, int count) {
    const dlr_view *view = dlr_view_in_role(instr, role);
    dlr_layout *layout = &method->layouts[role];
    int64_t stride = 1;
    for (int i = count - 1; i >= 0; i--) {
        int d = order[i];
        layout->copied |= view->shape[d] > 1 && view->stride[d] != stride;
        layout->stride[d] = stride;
        stride *= view->shape[d];
    }
    if (!layout->copied) return;
    layout->offset = method->copies_bytes;
    method->copies_bytes += dlr_aligned_bytes((size_t)stride * dlr_element_bytes(view->dtype));
}

/* The least is what NVIDIA recommends for cuBLAS on Hopper. */
size_t dlr_workspace_limit(const dlr_instr *instr) {
    return larger((size_t)32 << 20, bytes_of(instr->in[0]) + bytes_of(instr->in[1]) + bytes_of(instr->out[0]));
}

/* Our own kernels use the workspace from its start, after the library or in its place. */
void dlr_method_needs(const dlr_cuda_job *job, const dlr_instr *instr, const dlr_method *method,
                      dlr_cuda_choice *choice) {
    choice->workspace_bytes = dlr_cuda_product_workspace(job, instr);
    choice->plain = 0;
    if (method->provider == DLR_BY_OWN_KERNELS) return;
    choice->workspace_bytes = larger(choice->workspace_bytes, method->copies_bytes + method->library_bytes);
    if (instr->out[1])
        choice->workspace_bytes = larger(choice->workspace_bytes, dlr_cuda_bias_gradient_workspace(job, instr));
    for (int role = 0; role < DLR_ROLES; role++)
        if (!method->layouts[role].copied) choice->plain |= 1u << (role == DLR_RESULT ? DLR_MAX_INPUTS : role);
    if (method->adds_bias) choice->plain |= 1u << 2;
}

bool dlr_method_run(dlr_cuda_job *job, const dlr_instr *instr, const dlr_method *method) {
    if (method->provider == DLR_BY_OWN_KERNELS) {
        dlr_cuda_product(job, instr);
        return true;
    }
    dlr_addresses addresses = {.bias = method->adds_bias ? instr->in[2]->data : NULL};
    if (method->library_bytes) addresses.workspace = (char *)job->workspace + method->copies_bytes;
    dlr_view seen[DLR_ROLES];
    for (int role = 0; role < DLR_ROLES; role++) {
        const dlr_layout *layout = &method->layouts[role];
        seen[role] = *dlr_view_in_role(instr, role);
        if (layout->copied) {
            for (int d = 0; d < seen[role].ndim; d++)
                if (!layout->stride[d]) seen[role].shape[d] = 1;
            dlr_view original = seen[role];
            seen[role].data = (char *)job->workspace + layout->offset;
            memcpy(seen[role].stride, layout->stride, sizeof layout->stride);
            if (role != DLR_RESULT) dlr_cuda_copy(job, &seen[role], &original);
        }
        addresses.operands[role] = seen[role].data;
    }
    if (job->status != DLR_OK) return true;
    if (!(method->provider == DLR_BY_CUBLAS ? dlr_cublas_run(job, instr->out[0]->dtype, method, &addresses)
                                            : dlr_cudnn_run(job, method, &addresses)))
        return false;
    if (method->layouts[DLR_RESULT].copied) dlr_cuda_copy(job, instr->out[0], &seen[DLR_RESULT]);

    dlr_instr rest = *instr;
    if (method->adds_bias) rest.in[2] = NULL;
    if (method->applies_relu) rest.epilogue = DLR_THEN_NOTHING;
    dlr_cuda_finish_product(job, &rest);
    if (instr->out[1]) dlr_cuda_bias_gradient(job, instr);
    return true;
}

void dlr_method_free(const struct dlr_cuda_libraries *libraries, dlr_method *method) {
    if (method->provider == DLR_BY_CUBLAS) dlr_cublas_free(&libraries->cublas, method);
    if (method->provider == DLR_BY_CUDNN) dlr_cudnn_free(&libraries->cudnn, method);
}
