# Shared by every figure. The caller sets `kind` and `data`, and the figure sets `width` and `height`, in inches.
if (kind eq 'pdf') {
	set terminal pdfcairo size width, height font 'Liberation Sans,10.5' linewidth 0.8
} else {
	set terminal svg size 200 * width, 200 * height font 'Liberation Sans,17' background 'white'
}
small = kind eq 'pdf' ? ',8.5' : ',14'
set encoding utf8
set datafile separator tab
set datafile columnheaders
set border 3
set tics nomirror out scale 0.5
set grid ytics linetype 1 linecolor '#e0e0e0'
set key noautotitle samplen 1.5 reverse Left

# Okabe and Ito's colours, which colour-blind readers can tell apart.
set linetype 1 linecolor '#777777' pointtype 1 linewidth 1.5 pointsize 0.5
set linetype 2 linecolor '#0072b2' pointtype 7 linewidth 1.5 pointsize 0.4
set linetype 3 linecolor '#009e73' pointtype 9 linewidth 1.5 pointsize 0.5
set linetype 4 linecolor '#d55e00' pointtype 5 linewidth 1.5 pointsize 0.4
set linetype 5 linecolor '#000000' pointtype 13 linewidth 1.5 pointsize 0.5
set linetype 6 linecolor '#cc79a7' pointtype 11 linewidth 1.5 pointsize 0.5
