// The matrix of patches of some images. A row holds the window of one position, tap by tap, with the
// channels innermost. Each group of channels has such a matrix.

template <u32 Pixels, u32 Positions, u32 Taps, u32 Stride, u32 Pad, u32 Dilation, u64 Step> struct Axis {
    static constexpr u32 PIXELS = Pixels, POSITIONS = Positions, TAPS = Taps, STRIDE = Stride, PAD = Pad, DILATION = Dilation;
    static constexpr u64 STEP = Step;

    // Padding wraps around to beyond the image.
    KW_INLINE u32 pixel(u32 position, u32 tap) { return position % Positions * Stride + tap % Taps * Dilation - Pad; }
};

template <typename DownAxis, typename AcrossAxis, u32 Groups, u32 Channels, u64 ImageStep, u64 ChannelStep> struct Patches {
    typedef DownAxis Down;
    typedef AcrossAxis Across;
    static constexpr u32 GROUPS = Groups, CHANNELS = Channels;
    static constexpr u32 DEPTH = Down::TAPS * Across::TAPS * Channels;
    static constexpr u64 IMAGE_STEP = ImageStep, CHANNEL_STEP = ChannelStep, GROUP_STEP = Channels * ChannelStep;

    // Whether an element of a matrix of so many `rows` is in the images, and if so where in its group.
    KW_INLINE bool find(u32 rows, u32 row, u32 k, u64 &offset) {
        const u32 line = row / Across::POSITIONS, tap = k / Channels;
        const u32 y = Down::pixel(line, tap / Across::TAPS), x = Across::pixel(row, tap);
        offset = line / Down::POSITIONS * ImageStep + y * Down::STEP + x * Across::STEP + k % Channels * ChannelStep;
        return row < rows && k < DEPTH && y < Down::PIXELS && x < Across::PIXELS;
    }
};
