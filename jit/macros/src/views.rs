//! Mistakes in indexing a view, for which rustc would give several errors about the traced twin.

use quote::ToTokens;
use syn::{
    Expr, ExprIndex, ExprLit, GenericArgument, Lit, Local, Pat, PathArguments, Result, Type,
};

use crate::statement::Translator;

/// A view whose number of axes is written out.
#[derive(Clone, Copy)]
pub(crate) struct KnownView {
    rank: usize,
    /// Its element type is an array, or a name that may stand for one.
    may_hold_arrays: bool,
}

impl KnownView {
    pub fn of_type(ty: &Type) -> Option<Self> {
        match ty {
            Type::Reference(reference) => Self::of_type(&reference.elem),
            Type::Path(path) => {
                let last = path.path.segments.last()?;
                let PathArguments::AngleBracketed(list) = &last.arguments else { return None };
                let is_view = last.ident == "View" || last.ident == "Out";
                Self::of_arguments(list.args.iter()).filter(|_| is_view)
            }
            _ => None,
        }
    }

    pub fn of_local(local: &Local) -> Option<Self> {
        match (&local.pat, &*local.init.as_ref()?.expr) {
            (Pat::Type(typed), _) => Self::of_type(&typed.ty),
            (_, Expr::MethodCall(call)) if call.method == "shared" => {
                Self::of_arguments(call.turbofish.as_ref()?.args.iter())
            }
            _ => None,
        }
    }

    /// From the `T` and the `N` of a `View<T, N>`.
    fn of_arguments<'a>(mut arguments: impl Iterator<Item = &'a GenericArgument>) -> Option<Self> {
        let element = arguments.next()?.to_token_stream();
        // `T` is a type parameter, and no bound lets a kernel index that.
        let is_plain = syn::parse2::<syn::Ident>(element).is_ok_and(|name| {
            crate::methods::is_number_type(&name) || name == "bool" || name == "T"
        });
        let rank = match arguments.next() {
            None => 1,
            Some(rank) => rank.to_token_stream().to_string().parse().ok()?,
        };
        Some(Self { rank, may_hold_arrays: !is_plain })
    }
}

impl Translator {
    /// Notes that the `pattern` which has just been bound is this `view`.
    pub fn note_view(&mut self, pattern: &Pat, view: Option<KnownView>) {
        if let (Pat::Ident(binding), Some(view)) = (pattern, view)
            && self.variables.last() == Some(&binding.ident)
        {
            self.views.push((self.variables.len() - 1, view));
        }
    }

    pub fn check_index(&self, whole: &ExprIndex) -> Result<()> {
        let (mut first, mut is_chained) = (whole, false);
        while let Expr::Index(inner) = &*first.expr {
            (first, is_chained) = (inner, true);
        }
        let Expr::Path(path) = &*first.expr else { return Ok(()) };
        let place = self.variables.iter().rposition(|name| path.path.is_ident(name));
        let Some(&(place, view)) = self.views.iter().find(|view| Some(view.0) == place) else {
            return Ok(());
        };
        let is_miscounted = match &*first.index {
            Expr::Array(array) => array.elems.len() != view.rank,
            Expr::Lit(ExprLit { lit: Lit::Int(_), .. }) => view.rank != 1,
            Expr::Tuple(_) => true,
            _ => false,
        };
        if !is_miscounted && (!is_chained || view.may_hold_arrays) {
            return Ok(());
        }
        let name = &self.variables[place];
        let problem = match view.rank {
            1 => format!("`{name}` has one axis; index it once, as in `{name}[i]`"),
            rank => {
                let example = Vec::from_iter(('i'..='z').take(rank).map(String::from)).join(", ");
                format!(
                    "`{name}` has {rank} axes; index them together, as in `{name}[[{example}]]`"
                )
            }
        };
        Err(syn::Error::new_spanned(whole, problem))
    }
}
