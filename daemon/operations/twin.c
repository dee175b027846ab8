#include "twin.h"

#include "stack.h"

static bool lie_alike(const struct gemm *one, const struct gemm *other, enum operand operand)
{
    const struct view *x = &one->product.operands[operand], *y = &other->product.operands[operand];
    if (x->dtype != y->dtype || !view_is_present(x))
        return x->dtype == y->dtype;
    return x->conjugate == y->conjugate && x->rounded == y->rounded &&
           (x->start ^ y->start) % VIEW_MAX_ALIGNMENT == 0 && x->batch == y->batch &&
           x->rows == y->rows && x->cols == y->cols && x->batch_stride == y->batch_stride &&
           x->row_stride == y->row_stride && x->col_stride == y->col_stride &&
           job_is_on_host(one->job, operand) == job_is_on_host(other->job, operand);
}

static bool are_twins(const struct gemm *gemm, const struct gemm *other)
{
    if (!other || other->job->device != gemm->job->device ||
        !product_options_equal(&gemm->product.options, &other->product.options))
        return false;
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        if (!lie_alike(gemm, other, operand))
            return false;
    }
    return true;
}

// The tiling of a top_k has its D in another place.
static bool may_have_twins(const struct gemm *gemm)
{
    return gemm->job->chunk.count == 1 && !gemm->job->frugal && !gemm->product.options.top_k;
}

const struct gemm *twin_find(const struct gemm *gemm)
{
    if (!may_have_twins(gemm))
        return NULL;
    const struct buffer *matrix = stack_matrix(gemm);
    const struct gemm *first = matrix ? TAILQ_FIRST(&matrix->line.jobs) : NULL;
    if (are_twins(gemm, first))
        return first;
    const struct job *offered = gemm->job->queue->all->twin;
    return offered && are_twins(gemm, offered->tail) ? offered->tail : NULL;
}

// How a longer job is cut depends on who else is using the device.
void twin_offer(const struct job *job)
{
    const struct scheduler *scheduler = &job->device->schedulers[RESOURCE_DEVICE];
    if (may_have_twins(job->tail) && !job->operation->is_dry && job->demand.mode == MODE_TASK &&
        scheduler_lane(scheduler, job->demand.cost) == LANE_EXPRESS)
        job->queue->all->twin = job;
}

void twin_withdraw(const struct job *job)
{
    if (job->queue->all->twin == job)
        job->queue->all->twin = NULL;
}
