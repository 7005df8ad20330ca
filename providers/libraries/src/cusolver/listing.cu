// Batched routines take the address of each matrix, and a plan's operands may move between runs.
struct Listing {
    char **addresses;
    char *first;
    unsigned long long pitch, count;
};

extern "C" __global__ void list_matrices(const Listing listing) {
    const unsigned nth = blockIdx.x * blockDim.x + threadIdx.x;
    if (nth < listing.count) listing.addresses[nth] = listing.first + nth * listing.pitch;
}
