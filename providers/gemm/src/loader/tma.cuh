// Loads by TMA, which fills in zeros beyond the edges. A side with another loader is left alone.

template <typename Side, bool Multicast>
KW_INLINE void load_sub_tile(const typename Side::Source &source, u32 sub_tile, hopper::Mbarrier full, Coordinates corner) {
    if constexpr (Side::LOADER == Loader::Tma) {
        #pragma unroll
        for (int line = 0; line < SUB_TILE; line += Side::BOX_LINES) {
            const int outer = Side::position(source, corner.product, corner.outer + line), z = Side::VARIES_BY_BATCH ? corner.batch : 0;
            const int x = Side::ALONG_K ? corner.k : outer, y = Side::ALONG_K ? outer : corner.k;
            const u32 to = sub_tile + line * LINE_BYTES;
            if constexpr (Multicast) hopper::multicast_box<CLUSTER>(source.map, to, full, x, y, z);
            else hopper::load_box(source.map, to, full, x, y, z);
        }
    }
}
