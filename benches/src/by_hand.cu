// The tutorial's kernels as one would write them in CUDA C: the same algorithms, with 32-bit
// indices, sizes known when compiled, and no bounds checks.

__device__ float normal_cdf(float x) { return 0.5f * (1.0f + erff(x * 0.70710678f)); }

extern "C" __global__ void black_scholes(const float *__restrict__ spot, const float *__restrict__ strike,
                                         const float *__restrict__ years, float *__restrict__ price) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    const float rate = 0.02f, spread = 0.3f * sqrtf(years[i]);
    const float d1 = (logf(spot[i] / strike[i]) + rate * years[i]) / spread + 0.5f * spread;
    price[i] = spot[i] * normal_cdf(d1) - strike[i] * expf(-rate * years[i]) * normal_cdf(d1 - spread);
}

extern "C" __global__ void stencil(const float *__restrict__ before, float *__restrict__ after) {
    const int side = 8192;
    const int row = blockIdx.y * blockDim.y + threadIdx.y, column = blockIdx.x * blockDim.x + threadIdx.x;
    const int at = row * side + column;
    float heat = before[at];
    if (row > 0 && row < side - 1 && column > 0 && column < side - 1) {
        const float vertical = before[at - side] + before[at + side];
        heat += 0.2f * (vertical + (before[at - 1] + before[at + 1]) - 4.0f * heat);
    }
    after[at] = heat;
}

extern "C" __global__ void mandelbrot(unsigned *__restrict__ image) {
    const int row = blockIdx.y * blockDim.y + threadIdx.y, column = blockIdx.x * blockDim.x + threadIdx.x;
    const float c_re = column * 0.004f - 2.25f, c_im = 1.2f - row * 0.004f;
    float re = 0.0f, im = 0.0f;
    unsigned steps = 0;
    for (; steps < 200 && re * re + im * im <= 4.0f; steps++) {
        const float next_re = re * re - im * im + c_re;
        im = 2.0f * re * im + c_im;
        re = next_re;
    }
    image[row * 832 + column] = steps;
}

extern "C" __global__ void histogram(const float *__restrict__ values, unsigned *counts) {
    const int len = 1 << 26, bins = 256;
    __shared__ unsigned own[bins];
    for (int bin = threadIdx.x; bin < bins; bin += blockDim.x) own[bin] = 0;
    __syncthreads();
    for (int at = blockIdx.x * blockDim.x + threadIdx.x; at < len; at += gridDim.x * blockDim.x)
        atomicAdd(&own[min((unsigned)((values[at] + 4.0f) * 32.0f), bins - 1u)], 1);
    __syncthreads();
    for (int bin = threadIdx.x; bin < bins; bin += blockDim.x) atomicAdd(&counts[bin], own[bin]);
}

extern "C" __global__ void nbody(const float4 *__restrict__ bodies, float3 *__restrict__ accelerations) {
    const int count = 1 << 16, size = 128;
    __shared__ float4 tile[size];
    const int own = blockIdx.x * size + threadIdx.x;
    const float4 position = bodies[own];
    float3 total = {0.0f, 0.0f, 0.0f};
    for (int first = 0; first < count; first += size) {
        tile[threadIdx.x] = bodies[first + threadIdx.x];
        __syncthreads();
        for (int source = 0; source < size; source++) {
            const float4 body = tile[source];
            const float x = body.x - position.x, y = body.y - position.y, z = body.z - position.z;
            const float near = rsqrtf(x * x + y * y + z * z + 1e-3f), strength = body.w * (near * near * near);
            total.x += strength * x, total.y += strength * y, total.z += strength * z;
        }
        __syncthreads();
    }
    accelerations[own] = total;
}

extern "C" __global__ void tiled_gemm(const float *__restrict__ a, const float *__restrict__ b, float *__restrict__ c) {
    const int n = 2048, side = 16, work = 4;
    __shared__ float a_tile[side * work][side], b_tile[side][side * work];
    const int y = threadIdx.y, x = threadIdx.x;
    const int top = blockIdx.y * side * work + y, left = blockIdx.x * side * work + x;
    float sums[work][work] = {};
    for (int first = 0; first < n; first += side) {
        for (int part = 0; part < work; part++) {
            a_tile[y + part * side][x] = a[(top + part * side) * n + first + x];
            b_tile[y][x + part * side] = b[(first + y) * n + left + part * side];
        }
        __syncthreads();
        for (int k = 0; k < side; k++)
            for (int i = 0; i < work; i++)
                for (int j = 0; j < work; j++) sums[i][j] += a_tile[y + i * side][k] * b_tile[k][x + j * side];
        __syncthreads();
    }
    for (int i = 0; i < work; i++)
        for (int j = 0; j < work; j++) c[(top + i * side) * n + left + j * side] = sums[i][j];
}
