//! What the [analysis of a loop](super::loop_analysis) finds for each of its operations.

/// The part that an operation of the loop has in predicting its trips.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OpRole {
    None,
    /// The result is invariant or affine.
    Induction,
    /// A conversion to a wider type, which is affine only while its operand does not wrap around.
    WideningInduction,
    /// A load or store whose address is invariant or affine.
    StridedAccess,
    /// A comparison of affine integers, on which a guard depends.
    Test,
}
