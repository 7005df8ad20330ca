// Loads by TMA, which fills in zeros beyond the edges.

template <typename GemmOperand, bool Multicast>
KW_INLINE void load_sub_tile(const TensorMap &map, u32 sub_tile, hopper::Mbarrier full, int outer, int k, int batch) {
    const int x = GemmOperand::ALONG_K ? k : outer, y = GemmOperand::ALONG_K ? outer : k, z = GemmOperand::BATCH_STRIDE ? batch : 0;
    if constexpr (Multicast) hopper::multicast_box<CLUSTER>(map, sub_tile, full, x, y, z);
    else hopper::load_box(map, sub_tile, full, x, y, z);
}
