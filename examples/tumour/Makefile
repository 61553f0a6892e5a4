# Grows a tumour, outlines it at two dates, and fits the model to the outlines.
#   make -j -f examples/tumour/Makefile
MVA ?= mva
OUT ?= tumour
SPACING ?= 2
TRUTH := --point 25,-25,25 --diffusion 0.4 --rho 0.04
DAYS := 200 280

.PHONY: all
.DELETE_ON_ERROR:
.SECONDARY:

all: $(OUT)/parameters.csv
	@echo "Grown with $(TRUTH); $< has the fit, and $(OUT)/fit.png its picture"

$(OUT)/parameters.csv: $(OUT)/fit.nii.gz
	$(MVA) table $(OUT)/fit.mva.json -o $@
$(OUT)/fit.nii.gz: $(OUT)/head.nii.gz $(DAYS:%=$(OUT)/core%.nii.gz) $(DAYS:%=$(OUT)/oedema%.nii.gz)
	$(MVA) tumour-fit $< $(foreach day,$(DAYS),--scan $(day),$(OUT)/core$(day).nii.gz,$(OUT)/oedema$(day).nii.gz) \
	    -o $@ --qc $(OUT)/fit.png

$(OUT)/head.nii.gz:
	$(MVA) phantom brain --spacing $(SPACING) -o $@
$(OUT)/day%.nii.gz: $(OUT)/head.nii.gz
	$(MVA) tumour $< $(TRUTH) --days $* -o $@
$(OUT)/core%.nii.gz: $(OUT)/day%.nii.gz
	$(MVA) threshold $< --at 0.8 -o $@
$(OUT)/oedema%.nii.gz: $(OUT)/day%.nii.gz
	$(MVA) threshold $< --at 0.16 -o $@
