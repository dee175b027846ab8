#include "cuda_memory.h"

#include <unistd.h>

#include "cuda_state.h"

static CUmemLocation location(const struct backend *backend)
{
    return (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = backend->ordinal};
}

static CUmemAllocationProp slab_properties(const struct backend *backend)
{
    return (CUmemAllocationProp){
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
        .location = location(backend),
    };
}

// These calls may come from a thread that has not used CUDA yet.
static bool enter(const struct backend *backend, struct error *error)
{
    return cuda_check(cudaSetDevice(backend->ordinal), "reach the device", error);
}

bool cuda_memory_granularity(const struct backend *backend, uint64_t *multiple, struct error *error)
{
    CUmemAllocationProp properties = slab_properties(backend);
    size_t size = 0;
    CUresult status =
        backend->driver.granularity(&size, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    *multiple = size;
    return cuda_driver_check(&backend->driver, status, "query the slabs' granularity", error);
}

// Consumes the handle: the mapping keeps the memory alive by itself.
static bool map_handle(const struct backend *backend, CUmemGenericAllocationHandle handle,
                       uint64_t size, struct slab *slab, struct error *error)
{
    const struct cuda_driver *driver = &backend->driver;
    CUmemAccessDesc access = {location(backend), CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUdeviceptr address = 0;
    CUresult status = driver->reserve_addresses(&address, size, 0, 0, 0);
    if (status == CUDA_SUCCESS)
        status = driver->map(address, size, 0, handle, 0);
    if (status == CUDA_SUCCESS) {
        status = driver->set_access(address, size, &access, 1);
        if (status != CUDA_SUCCESS)
            driver->unmap(address, size);
    }
    if (status != CUDA_SUCCESS && address)
        driver->free_addresses(address, size);
    driver->release(handle);
    *slab = (struct slab){address, size};
    return cuda_driver_check(driver, status, "map a slab", error);
}

bool backend_slab_create(struct backend *backend, uint64_t size, struct slab *slab, int *descriptor,
                         struct error *error)
{
    const struct cuda_driver *driver = &backend->driver;
    CUmemAllocationProp properties = slab_properties(backend);
    CUmemGenericAllocationHandle handle;
    if (!enter(backend, error) ||
        !cuda_driver_check(driver, driver->create(&handle, size, &properties, 0), "create a slab",
                           error))
        return false;

    CUresult status =
        driver->export_handle(descriptor, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    if (!cuda_driver_check(driver, status, "export a slab", error)) {
        driver->release(handle);
        return false;
    }
    if (map_handle(backend, handle, size, slab, error))
        return true;
    close(*descriptor);
    return false;
}

bool backend_slab_map(struct backend *backend, int descriptor, uint64_t size, struct slab *slab,
                      struct error *error)
{
    if (!enter(backend, error))
        return false;
    CUmemGenericAllocationHandle handle;
    CUresult status = backend->driver.import_handle(&handle, cuda_pointer((uint64_t)descriptor),
                                                    CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    return cuda_driver_check(&backend->driver, status, "import a slab", error) &&
           map_handle(backend, handle, size, slab, error);
}

void backend_slab_unmap(struct backend *backend, const struct slab *slab)
{
    cudaSetDevice(backend->ordinal);
    backend->unmaps++;
    backend->driver.unmap(slab->address, slab->size);
    backend->driver.free_addresses(slab->address, slab->size);
}

bool backend_pin(struct backend *backend, void *memory, size_t size, struct error *error)
{
    return enter(backend, error) &&
           cuda_check(cudaHostRegister(memory, size, cudaHostRegisterMapped), "pin host memory",
                      error);
}

void backend_unpin(struct backend *backend, void *memory)
{
    cudaSetDevice(backend->ordinal);
    backend->unmaps++;
    cudaHostUnregister(memory);
}
