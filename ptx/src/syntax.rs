//! The syntax tree that the parsers produce: variables, functions and their instructions.
//!
//! The tree is close to the text. An opcode stays a string such as `ld.shared.u64`, and names other
//! than those of registers stay unresolved, since the device model's decoder gives them their
//! meaning. A [`Body`] borrows its strings from the object's text.

use std::collections::BTreeMap;

/// The type of a register, a variable or an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    /// `.pred`.
    Predicate,
    /// `.b8` to `.b64`, with the number of bits.
    Bits(u8),
    /// `.u8` to `.u64`.
    Unsigned(u8),
    /// `.s8` to `.s64`.
    Signed(u8),
    /// `.f16`, `.f32` or `.f64`.
    Float(u8),
}

impl Type {
    /// The type that `name`, without its dot, stands for.
    pub fn named(name: &str) -> Option<Self> {
        let (class, width) = name.split_at_checked(1)?;
        let bits = match width {
            "red" if class == "p" => return Some(Self::Predicate),
            "8" if class != "f" => 8,
            "16" => 16,
            "32" => 32,
            "64" => 64,
            _ => return None,
        };
        match class {
            "b" => Some(Self::Bits(bits)),
            "u" => Some(Self::Unsigned(bits)),
            "s" => Some(Self::Signed(bits)),
            "f" => Some(Self::Float(bits)),
            _ => None,
        }
    }

    /// The type's width in bits, which is 1 for a predicate.
    #[inline]
    pub fn bits(self) -> u8 {
        match self {
            Self::Predicate => 1,
            Self::Bits(bits) | Self::Unsigned(bits) | Self::Signed(bits) | Self::Float(bits) => {
                bits
            }
        }
    }

    /// The bytes that a value of this type takes in memory.
    #[inline]
    pub fn size(self) -> u64 {
        self.bits().div_ceil(8).into()
    }
}

/// Which objects can refer to a definition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Linkage {
    /// Only the object that has the definition. This is the linkage without a keyword.
    Private,
    /// `.visible`: every object.
    Visible,
    /// `.weak` or `.common`: every object, unless another definition comes first or is not weak.
    Weak,
    /// `.extern`: only a declaration of something that is defined elsewhere.
    Extern,
}

/// The state space of a variable, which determines how many instances of it exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    /// Once on the device (`.global` and `.const`).
    Global,
    /// Once in each team.
    Shared,
    /// Once in each lane, for each call.
    Local,
}

/// A variable in memory. A scalar is treated as an array of one element.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Variable {
    /// The variable's name.
    pub name: String,
    /// The index of the object that declares the variable.
    pub object: usize,
    /// The line of the declaration, in the object.
    pub line: u32,
    /// Which objects can refer to this definition.
    pub linkage: Linkage,
    /// The variable's state space.
    pub space: Space,
    /// The alignment in bytes, a power of two.
    pub alignment: u64,
    /// The type of the elements.
    pub element: Type,
    /// The size of the whole variable in bytes.
    pub size: u64,
    /// The initial values of the first elements. The other elements are zero.
    pub initializer: Vec<InitialValue>,
}

/// The initial value of one element.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InitialValue {
    /// The bits of an integer or a floating-point number.
    Number(u64),
    /// The address of a variable or function, plus an offset.
    Address(String, i64),
    /// The byte that starts at this bit of such an address. A pointer in a packed structure is
    /// eight of these.
    AddressByte(String, i64, u32),
}

/// A function or kernel that has a body.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Function {
    /// The function's name.
    pub name: String,
    /// The index of the object that defines the function.
    pub object: usize,
    /// The line of the object on which the definition starts.
    pub line: u32,
    /// Which objects can refer to this definition.
    pub linkage: Linkage,
    /// Whether the function is a kernel (`.entry`), which the host can launch.
    pub is_kernel: bool,
    /// The byte offset of the `.func` or `.entry` keyword in the object's text.
    pub(crate) offset: usize,
}

/// The parsed text of a function.
///
/// Scopes are resolved: registers and `.param` slots are numbered, and a vector register is several
/// scalars.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Body<'a> {
    /// Every register that is used.
    pub registers: Vec<Register<'a>>,
    /// The registers in which the arguments arrive.
    pub parameters: Vec<u32>,
    /// The register in which the result leaves.
    pub result: Option<u32>,
    /// The `.local` variables that are declared inside the function. Its `.shared` ones belong to
    /// the image.
    pub variables: Vec<Variable>,
    /// For each label, the index of the instruction that follows it.
    pub labels: BTreeMap<&'a str, usize>,
    /// The instructions, in the order of the text.
    pub instructions: Vec<Instruction<'a>>,
}

impl Body<'_> {
    /// Whether `register` is a scalar `.param`, or a `.reg` that is a parameter or the result.
    pub fn is_scalar_slot(&self, register: u32) -> bool {
        match self.registers[register as usize].kind {
            RegisterKind::Parameter => true,
            RegisterKind::ParameterArray { .. } => false,
            RegisterKind::Plain => {
                self.result == Some(register) || self.parameters.contains(&register)
            }
        }
    }
}

/// A scalar register or a `.param` slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Register<'a> {
    /// The register's name in the text. Registers of other scopes may have the same name.
    pub name: &'a str,
    /// The declared type. For an array, that of its address.
    pub ty: Type,
    /// How the register was declared.
    pub kind: RegisterKind,
}

/// The declarations that make a [`Register`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RegisterKind {
    /// A `.reg`.
    Plain,
    /// A scalar `.param`.
    Parameter,
    /// A `.param` that is an array, as for a structure that is passed by value. The register stands
    /// for the array's address.
    ParameterArray {
        /// The array's size in bytes.
        size: u64,
    },
}

/// One instruction as it is written. The parser does not check that the opcode exists.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Instruction<'a> {
    /// The predicate that must hold for the instruction to run.
    pub guard: Option<Guard>,
    /// The opcode with all its suffixes, such as `ld.shared.u64`.
    pub opcode: &'a str,
    /// The operands, destination first.
    pub operands: Vec<Operand<'a>>,
    /// The instruction's line in the PTX object.
    pub line: u32,
    /// The source line that the instruction was compiled from, as the last `.loc` gave it.
    pub location: Option<SourceLine>,
}

/// The predicate of an instruction: `@%p`, or negated `@!%p`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guard {
    /// The predicate register, as an index into [`Body::registers`].
    pub register: u32,
    /// Whether the guard holds when the register is false.
    pub negated: bool,
}

/// A line of the program that was compiled to PTX.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SourceLine {
    /// The source file, as the number that a `.file` of the same object gives it.
    pub file: u32,
    /// The line in the source file.
    pub line: u32,
}

/// An operand of an instruction.
#[derive(Clone, Debug, PartialEq)]
pub enum Operand<'a> {
    /// An index into [`Body::registers`].
    Register(u32),
    /// `!%p`: the negation of a predicate register.
    Not(u32),
    /// An integer, in two's complement.
    Integer(u64),
    /// The bits of a `0f` literal.
    Single(u32),
    /// The bits of a `0d` or decimal literal.
    Double(u64),
    /// A variable, function, label or special register, plus an offset.
    Name(&'a str, i64),
    /// `[base + offset]`.
    Address(AddressBase<'a>, i64),
    /// `{a, b}`, or a vector register.
    Vector(Vec<Operand<'a>>),
    /// `(a, b)`, as in a call.
    List(Vec<Operand<'a>>),
    /// `_`: a result that is not wanted.
    Discard,
}

/// The part of an address operand to which the offset is added.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressBase<'a> {
    /// A register or a `.param` slot.
    Register(u32),
    /// A variable.
    Name(&'a str),
    /// Nothing: the offset is the address.
    Zero,
}
