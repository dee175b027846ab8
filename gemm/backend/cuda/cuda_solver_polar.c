// The singular value decomposition by cuSOLVER's gesvdp. That perturbs a matrix which is singular
// to working precision, fails on some, and destroys all. So it is tried on a copy.
#include "cuda_solver.h"

#include <math.h>

#include "cuda_state.h"
#include "vocabulary/dtype.h"

enum {
    WORK_ALIGNMENT = 256,
};

static const double norm_tolerance = 0x1p-44;

struct polar {
    struct solver *solver;
    const struct solver_step *step;
    cusolverDnParams_t parameters;
    cudaDataType type;
    bool is_thin;
    int m, n;
    void *a, *v, *work;
    size_t work_size;
};

static bool ask_workspace(struct polar *p)
{
    void *const *x = p->step->operands;
    size_t on_host = 0;
    return !NAMED(p->solver->lapack_library, cusolverDnXgesvdp_bufferSize)(
               p->solver->lapack, p->parameters, CUSOLVER_EIG_MODE_VECTOR, p->is_thin, p->m, p->n,
               p->type, x[0], p->m, CUDA_R_64F, x[1], p->type, x[2], p->m, p->type, x[3], p->n,
               p->type, &p->work_size, &on_host) &&
           on_host == 0;
}

static bool decompose_exactly(const struct polar *p)
{
    struct solver *solver = p->solver;
    void *const *x = p->step->operands;
    double perturbation = 0;
    int32_t info = 0;
    return !NAMED(solver->lapack_library, cusolverDnXgesvdp)(
               solver->lapack, p->parameters, CUSOLVER_EIG_MODE_VECTOR, p->is_thin, p->m, p->n,
               p->type, p->a, p->m, CUDA_R_64F, x[1], p->type, x[2], p->m, p->type, p->v, p->n,
               p->type, p->work, p->work_size, NULL, 0, solver->info, &perturbation) &&
           cuda_solver_read_info(solver, &info, &(struct error){0}) && info == 0 &&
           perturbation == 0;
}

// The iteration raises each singular value of U towards 1. One that fell short shows in U's norm.
static bool has_converged(const struct polar *p)
{
    int count = p->m * p->n * (p->type == CUDA_C_64F ? 2 : 1);
    double norm = 0;
    return !NAMED(p->solver->blas_library, cublasDnrm2_v2)(p->solver->blas, count,
                                                           p->step->operands[2], 1, &norm) &&
           fabs(norm * norm / p->n - 1) <= norm_tolerance;
}

static bool store_adjoint_of_v(const struct polar *p)
{
    _Alignas(16) static const double one[2] = {1, 0}, zero[2] = {0, 0};
    bool is_complex = p->type == CUDA_C_64F;
    void *vt = p->step->operands[3];
    __typeof__(cublasDgeam) *add = (__typeof__(cublasDgeam) *)cuda_solver_find(
        p->solver->blas_library, is_complex ? "cublasZgeam" : "cublasDgeam");
    return !add(p->solver->blas, is_complex ? CUBLAS_OP_C : CUBLAS_OP_T, CUBLAS_OP_N, p->n, p->n,
                one, p->v, p->n, zero, p->v, p->n, vt, p->n);
}

static bool try_on_copy(struct polar *p)
{
    size_t row_size = (size_t)p->n * dtype_size(p->step->solve.dtype);
    size_t a_size = (size_t)p->m * row_size, v_at = round_up(a_size, WORK_ALIGNMENT);
    size_t work_at = round_up(v_at + (size_t)p->n * row_size, WORK_ALIGNMENT);
    char *memory =
        cuda_solver_borrow(p->solver, p->step, work_at + p->work_size, &(struct error){0});
    if (!memory)
        return false;
    p->a = memory;
    p->v = memory + v_at;
    p->work = memory + work_at;
    bool made = !cudaMemcpyAsync(p->a, p->step->operands[0], a_size, cudaMemcpyDeviceToDevice,
                                 p->solver->stream) &&
                decompose_exactly(p) && has_converged(p) && store_adjoint_of_v(p);
    cuda_solver_return(p->solver, p->step, memory);
    return made;
}

bool cuda_solver_try_polar(struct solver *solver, const struct solver_step *step)
{
    const struct solve *solve = &step->solve;
    struct polar polar = {
        .solver = solver,
        .step = step,
        .type = dtype_is_complex(solve->dtype) ? CUDA_C_64F : CUDA_R_64F,
        .is_thin = solve->job == 'S',
        .m = (int)solve->m,
        .n = (int)solve->n,
    };
    if (NAMED(solver->lapack_library, cusolverDnCreateParams)(&polar.parameters))
        return false;
    bool made = ask_workspace(&polar) && try_on_copy(&polar);
    NAMED(solver->lapack_library, cusolverDnDestroyParams)(polar.parameters);
    cudaGetLastError(); // a failure must not show in gesvd's launches
    return made;
}
