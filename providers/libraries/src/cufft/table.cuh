// Tells the callbacks where the operands are. It follows `glue.cuh`.

struct Publication {
    Operands operands;
    Operands *table;
};

extern "C" __global__ void kernweave_publish(const Publication publication) {
    *publication.table = publication.operands;
}
