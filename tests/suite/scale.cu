// y = a * x, a row for each group along y, by way of dynamic shared memory.
extern "C" __global__ void scale(const float *x, float a, float *y, long long columns) {
    extern __shared__ float staged[];
    const long long at = blockIdx.y * columns + threadIdx.x;
    staged[threadIdx.x] = x[at];
    y[at] = a * staged[threadIdx.x];
}
